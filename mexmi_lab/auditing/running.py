"""An audit from start to report."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pyarrow as pa
import pyarrow.csv

from attacker_client.audit import references, targets
from attacker_client.audit.attacks import AttackInputs, MembershipScores, run_attacks
from attacker_client.audit.audit_set import AuditSet
from attacker_client.audit.references import Reference
from attacker_client.client.connection import Connection
from attacker_client.client.journal import Journal
from attacker_client.client.journal_record import ServiceMark
from attacker_client.extraction.records import COPY_FOLDER, AttackOutcome
from mexmi_lab.auditing import scoring
from mexmi_lab.auditing.candidates import Candidates, draw
from mexmi_lab.preparation import endpoint
from mexmi_lab.preparation.folders import MODELS, TRUTH, VICTIM
from mexmi_lab.preparation.truth import Truth, TruthRecord
from mexmi_lab.processes.deployment import LocalDeployment
from mexmi_lab.processes.jobs import CpuBudget, run_or_raise
from mexmi_lab.scenario.audit_settings import AuditSettings
from mexmi_lab.scenario.schema import Defence
from mexmi_lab.scoring.audit_results import Audit, Target
from shared.datasets.pool import Pool
from shared.errors import InputError
from shared.files import content_key, replacing
from shared.models.bundle import Bundle, BundleRecord
from shared.protocols.answers import Answers
from shared.provenance import provenance

ANSWERS = "answers"
_OUTPUTS = "cache/references"


@dataclass(frozen=True)
class Sources:
    """Whom to audit. With none of these, the prepared victim is served and audited."""

    url: str | None = None
    api_key: str | None = None
    answers: Path | None = None
    copy: Path | None = None
    api: Defence | None = None
    """How the prepared victim answers."""


@dataclass(frozen=True)
class _Obtained:
    """One target's outputs, with what they cost."""

    kind: Literal["live", "saved", "copy"]
    outputs: targets.TargetOutputs
    queries: int
    earlier_queries: int | None
    should_match_victim: bool = False
    """Whether it stands for the prepared victim without our having served it."""


def audit(
    prepared: Path,
    out: Path,
    settings: AuditSettings,
    sources: Sources,
    cpus: CpuBudget,
    scores_file: Path | None = None,
) -> Audit:
    truth = Truth.read(prepared / TRUTH)
    candidates = draw(truth, settings)
    audit_set = candidates.audit_set
    # Asking comes first: a wrong key or folder should not wait for the references' training.
    obtained = _obtain(prepared, out, audit_set, sources, truth.record)
    models = train_references(truth, candidates, settings.pairs, prepared, prepared / MODELS, cpus)
    scores = {
        each.kind: run_attacks(AttackInputs(audit_set, each.outputs, models)) for each in obtained
    }
    if scores_file:
        _write_scores(scores_file, candidates, scores)
    return Audit(
        version=version("mexmi-lab"),
        provenance=provenance(),
        prepared=truth.record.shareable(),
        settings=settings,
        population=len(audit_set.inputs) - audit_set.candidates,
        blind_auc=scoring.blind_auc(candidates, settings.seed),
        targets=[
            Target(
                kind=each.kind,
                queries=each.queries,
                earlier_queries=each.earlier_queries,
                is_another_model=_is_another_model(prepared, audit_set, each),
                findings=scoring.score(scores[each.kind], candidates, settings.seed),
            )
            for each in obtained
        ],
    )


def train_references(
    truth: Truth,
    candidates: Candidates,
    pairs: Sequence[int],
    prepared: Path,
    models: Path,
    cpus: CpuBudget,
) -> list[Reference]:
    audit_set = candidates.audit_set
    learner = truth.record.setup.victim.learner(audit_set.task.inputs)
    jobs = [
        references.ReferenceJob(audit_set, inside, learner, models, prepared / _OUTPUTS)
        for inside in references.halves(audit_set, pairs)
    ]
    run_or_raise([job.run for job in jobs if not job.is_done], cpus, "Training reference models")
    return [job.reference() for job in jobs]


def _obtain(
    prepared: Path, out: Path, audit_set: AuditSet, sources: Sources, record: TruthRecord
) -> list[_Obtained]:
    """In the report's order: the live service, saved answers, the copy."""
    obtained = [_from_copy(audit_set, sources.copy)] if sources.copy else []
    if sources.answers:
        inner = sources.answers / ANSWERS
        saved = targets.from_journal(
            audit_set, Journal(inner if inner.is_dir() else sources.answers)
        )
        obtained.insert(0, _Obtained("saved", saved, 0, audit_set.queries, True))
    if sources.url or not obtained:
        asked = _from_service(prepared, out, audit_set, sources, record)
        if all(each.kind != asked.kind for each in obtained):
            obtained.insert(0, asked)
    return obtained


def _from_service(
    prepared: Path, out: Path, audit_set: AuditSet, sources: Sources, record: TruthRecord
) -> _Obtained:
    with ExitStack() as stack:
        if url := sources.url or record.setup.victim.url:
            mark = ServiceMark.of(url, sources.api_key)
            connection = endpoint.connect(url, sources.api_key)
        else:
            defence = (sources.api or Defence()).answers_only
            # No URL or key tells local victims apart, so their model and policy stand in for both.
            local = content_key(record.digest, defence)
            mark = ServiceMark.of(f"victim {local}", local)
            deployment = stack.enter_context(LocalDeployment.open(prepared / VICTIM, defence, out))
            (key,) = deployment.keys_for("audit", 1)
            connection = Connection(stack.enter_context(deployment.served()), key)
        stack.enter_context(connection)
        outputs = targets.from_service(audit_set, connection, out / ANSWERS, mark)
    new = audit_set.queries - outputs.already_held
    # A repeated audit asks nothing, and must not pass old answers off as today's.
    return _Obtained("live" if new else "saved", outputs, new, outputs.already_held, bool(url))


def _from_copy(audit_set: AuditSet, folder: Path) -> _Obtained:
    """`folder` is a bundle, or the folder of the attack that made one."""
    attack = folder if AttackOutcome.exists(folder) else folder.parent
    copy = Bundle(folder / COPY_FOLDER if attack == folder else folder)
    if copy.task != audit_set.task:
        raise InputError(f"The copy in {folder} has other classes or inputs than the victim.")
    classes = len(copy.task.classes)
    outputs = targets.from_model(
        audit_set, lambda x: Answers.best_of(copy.probabilities(x), classes)
    )
    cost = AttackOutcome.read(attack).queries if AttackOutcome.exists(attack) else None
    return _Obtained("copy", outputs, 0, cost)


def _is_another_model(prepared: Path, audit_set: AuditSet, target: _Obtained) -> bool:
    if not (target.should_match_victim and BundleRecord.exists(prepared / VICTIM)):
        return False
    expected = Bundle(prepared / VICTIM).probabilities(audit_set.inputs[:500]).argmax(axis=1)
    return bool((expected != target.outputs.views[0].labels[:500, 0]).mean() > 0.02)


def _write_scores(
    path: Path, candidates: Candidates, by_target: Mapping[Any, dict[str, MembershipScores]]
) -> None:
    audit_set = candidates.audit_set
    ids = Pool.of(audit_set.task, audit_set.inputs).ids(np.arange(audit_set.candidates))
    scores = {
        f"{kind} {name}": g.scores for kind, each in by_target.items() for name, g in each.items()
    }
    known = {
        "id": ids,
        "class": audit_set.labels[: audit_set.candidates],
        "is_member": candidates.is_member,
    }
    with replacing(path) as scratch:
        pyarrow.csv.write_csv(pa.table(known | scores), scratch)
