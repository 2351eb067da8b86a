"""What a gateway can do with as much as its service tells it."""

from shared.errors import InputError
from shared.models.bundle import BundleRecord
from shared.models.runtimes import Upstream
from victim_service.policy import AnswerPolicy
from victim_service.settings import ServiceSettings


def check(settings: ServiceSettings, record: BundleRecord) -> None:
    runtime, gateway = record.runtime, settings.gateway
    if not isinstance(runtime, Upstream):
        if gateway:
            raise InputError("A gateway's options need a victim that was prepared from a URL.")
        return
    for step in settings.policy.perturb:
        if not runtime.scores_given or (step.needs_all_scores and not _gives_all(record)):
            raise InputError(f"'{step.kind}' needs more scores than there are. {describe(record)}")
    acts = settings.policy != AnswerPolicy() or settings.detection.enforcement != "alert"
    if gateway and gateway.watch_only and acts:
        raise InputError("--watch-only changes no answer, so it takes no policy or enforcement.")


def describe(record: BundleRecord) -> str:
    assert isinstance(record.runtime, Upstream)
    if not (given := record.runtime.scores_given):
        return (
            "The service gives only a label: quotas, the log and the detectors that read inputs "
            "work, but no answer policy does, nor the confidence detector."
        )
    if _gives_all(record):
        return "The service scores every class, so every detector and answer policy works."
    return (
        f"The service scores only its best {given} of {len(record.task.classes)} classes: "
        "everything works but modelguard and reverse-sigmoid."
    )


def _gives_all(record: BundleRecord) -> bool:
    runtime = record.runtime
    return isinstance(runtime, Upstream) and runtime.scores_given == len(record.task.classes)
