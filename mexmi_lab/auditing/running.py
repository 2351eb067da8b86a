"""An audit from start to report."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv

from attacker_client.audit import references, targets
from attacker_client.audit.attacks import AttackInputs, MembershipScores, run_attacks
from attacker_client.audit.references import Reference
from attacker_client.client.connection import Connection
from attacker_client.client.journal import Journal
from attacker_client.extraction.records import COPY_FOLDER, AttackOutcome, ServiceMark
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
    # Asking comes first: a wrong key or folder should not wait for the references' training.
    target_outputs = _hear(prepared, out, candidates, sources, truth.record.setup.victim.url)
    models = train_references(truth, candidates, settings.pairs, prepared, prepared / MODELS, cpus)
    guesses = {
        kind: run_attacks(AttackInputs(candidates.audit_set, h, models))
        for kind, (h, *_) in target_outputs.items()
    }
    found = [
        Target.model_validate(
            {
                "kind": kind,
                "queries": now,
                "earlier_queries": before,
                "is_another_model": kind != "copy" and _disagrees(prepared, candidates, answers),
                "findings": scoring.score(guesses[kind], candidates, settings.seed),
            }
        )
        for kind, (answers, now, before) in target_outputs.items()
    ]
    if scores_file:
        _write_scores(scores_file, candidates, guesses)
    return audit_of(truth, candidates, settings, found)


def audit_of(
    truth: Truth, candidates: Candidates, settings: AuditSettings, found: list[Target]
) -> Audit:
    return Audit(
        version=version("mexmi-lab"),
        prepared=truth.record.shareable(),
        settings=settings,
        population=len(candidates.audit_set.inputs) - candidates.audit_set.candidates,
        blind_auc=scoring.blind_auc(candidates, settings.seed),
        targets=found,
    )


def train_references(
    truth: Truth,
    candidates: Candidates,
    pairs: Sequence[int],
    prepared: Path,
    models: Path,
    cpus: CpuBudget,
) -> list[Reference]:
    audit_set, victim = candidates.audit_set, truth.record.setup.victim
    learner = victim.learner(audit_set.task.inputs)
    plans = [
        references.ReferenceJob(
            audit_set, inside, learner, victim.recipe, models, prepared / _OUTPUTS
        )
        for inside in references.halves(audit_set, pairs)
    ]
    run_or_raise([p.run for p in plans if not p.is_done], cpus, "Training reference models")
    return [plan.reference() for plan in plans]


def _hear(
    prepared: Path, out: Path, candidates: Candidates, sources: Sources, own_url: str | None
) -> dict[str, tuple[targets.TargetOutputs, int, int | None]]:
    """Each target's answers, with the queries that they cost now and before."""
    audit_set, folder = candidates.audit_set, out / ANSWERS
    target_outputs: dict[str, tuple[targets.TargetOutputs, int, int | None]] = {}
    if sources.copy:
        target_outputs["copy"] = _hear_copy(candidates, sources.copy)
    if sources.answers:
        saved = (
            sources.answers / ANSWERS if (sources.answers / ANSWERS).is_dir() else sources.answers
        )
        target_outputs["saved"] = (
            targets.from_journal(audit_set, Journal(saved)),
            0,
            audit_set.queries,
        )
    if sources.url or not target_outputs:
        with ExitStack() as stack:
            url, key = sources.url or own_url, sources.api_key
            answers_only = (sources.api or Defence()).answers_only
            # No URL or key tells local victims apart, so their model and policy stand in for both.
            local = content_key(TruthRecord.read(prepared / TRUTH).digest, answers_only)
            mark = ServiceMark.of(url, key) if url else ServiceMark.of(f"victim {local}", local)
            if url is None:
                deployment = stack.enter_context(
                    LocalDeployment.open(prepared / VICTIM, answers_only, out)
                )
                (key,) = deployment.keys_for("audit", 1)
                connection = Connection(stack.enter_context(deployment.served()), key)
            else:
                connection = endpoint.connect(url, key)
            answers = targets.from_service(audit_set, stack.enter_context(connection), folder, mark)
        before = answers.already_held
        # A repeated audit asks nothing, and must not pass old answers off as today's.
        target_outputs.setdefault(
            "live" if before < audit_set.queries else "saved",
            (answers, audit_set.queries - before, before),
        )
    return dict(reversed(target_outputs.items()))


def _disagrees(
    prepared: Path, candidates: Candidates, target_outputs: targets.TargetOutputs
) -> bool:
    if not BundleRecord.exists(prepared / VICTIM):
        return False
    expected = (
        Bundle(prepared / VICTIM).probabilities(candidates.audit_set.inputs[:500]).argmax(axis=1)
    )
    return bool((expected != target_outputs.views[0].labels[:500, 0]).mean() > 0.02)


def _hear_copy(
    candidates: Candidates, folder: Path
) -> tuple[targets.TargetOutputs, int, int | None]:
    """`folder` is a bundle, or the folder of the attack that made one."""
    attack = folder if AttackOutcome.exists(folder) else folder.parent
    copy = Bundle(folder / COPY_FOLDER if attack == folder else folder)
    if copy.task != candidates.audit_set.task:
        raise InputError(f"The copy in {folder} has other classes or inputs than the victim.")
    classes = len(copy.task.classes)
    target_outputs = targets.from_model(
        candidates.audit_set, lambda x: Answers.best_of(copy.probabilities(x), classes)
    )
    return (
        target_outputs,
        0,
        AttackOutcome.read(attack).queries if AttackOutcome.exists(attack) else None,
    )


def _write_scores(
    path: Path, candidates: Candidates, guesses: dict[str, dict[str, MembershipScores]]
) -> None:
    audit_set = candidates.audit_set
    ids = Pool.of(audit_set.task, audit_set.inputs).ids(np.arange(audit_set.candidates))
    scores = {
        f"{kind} {name}": g.scores for kind, each in guesses.items() for name, g in each.items()
    }
    known = {
        "id": ids,
        "class": audit_set.labels[: audit_set.candidates],
        "is_member": candidates.is_member,
    }
    with replacing(path, private=True) as scratch:
        pyarrow.csv.write_csv(pa.table(known | scores), scratch)
