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
from attacker_client.audit.attacks import Case, Guess, run_attacks
from attacker_client.audit.references import Reference
from attacker_client.client.connection import Connection
from attacker_client.client.journal import Journal
from attacker_client.extraction.records import COPY_FOLDER, Outcome, ServiceMark
from mexmi_lab.auditing import scoring
from mexmi_lab.auditing.candidates import Candidates, draw
from mexmi_lab.preparation import endpoint
from mexmi_lab.preparation.folders import MODELS, TRUTH, VICTIM
from mexmi_lab.preparation.truth import Truth, TruthRecord
from mexmi_lab.processes.deployment import Site
from mexmi_lab.processes.jobs import Share, run_or_raise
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
    share: Share,
    scores_file: Path | None = None,
) -> Audit:
    truth = Truth.read(prepared / TRUTH)
    candidates = draw(truth, settings)
    # Asking comes first: a wrong key or folder should not wait for the references' training.
    heard = _hear(prepared, out, candidates, sources, truth.record.setup.victim.url)
    models = train_references(truth, candidates, settings.pairs, prepared, prepared / MODELS, share)
    guesses = {
        kind: run_attacks(Case(candidates.brief, h, models)) for kind, (h, *_) in heard.items()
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
        for kind, (answers, now, before) in heard.items()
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
        population=len(candidates.brief.inputs) - candidates.brief.candidates,
        blind_auc=scoring.blind_auc(candidates, settings.seed),
        targets=found,
    )


def train_references(
    truth: Truth,
    candidates: Candidates,
    pairs: Sequence[int],
    prepared: Path,
    models: Path,
    share: Share,
) -> list[Reference]:
    brief, victim = candidates.brief, truth.record.setup.victim
    learner = victim.learner(brief.task.inputs)
    plans = [
        references.Plan(brief, inside, learner, victim.recipe, models, prepared / _OUTPUTS)
        for inside in references.halves(brief, pairs)
    ]
    run_or_raise([p.carry_out for p in plans if not p.is_done], share, "Training reference models")
    return [plan.reference() for plan in plans]


def _hear(
    prepared: Path, out: Path, candidates: Candidates, sources: Sources, own_url: str | None
) -> dict[str, tuple[targets.Heard, int, int | None]]:
    """Each target's answers, with the queries that they cost now and before."""
    brief, folder = candidates.brief, out / ANSWERS
    heard: dict[str, tuple[targets.Heard, int, int | None]] = {}
    if sources.copy:
        heard["copy"] = _hear_copy(candidates, sources.copy)
    if sources.answers:
        saved = (
            sources.answers / ANSWERS if (sources.answers / ANSWERS).is_dir() else sources.answers
        )
        heard["saved"] = targets.from_journal(brief, Journal(saved)), 0, brief.queries
    if sources.url or not heard:
        with ExitStack() as stack:
            url, key = sources.url or own_url, sources.api_key
            answers_only = (sources.api or Defence()).answers_only
            # No URL or key tells local victims apart, so their model and policy stand in for both.
            local = content_key(TruthRecord.read(prepared / TRUTH).digest, answers_only)
            mark = ServiceMark.of(url, key) if url else ServiceMark.of(f"victim {local}", local)
            if url is None:
                site = stack.enter_context(Site.open(prepared / VICTIM, answers_only, out))
                (key,) = site.keys_for("audit", 1)
                connection = Connection(stack.enter_context(site.served()), key)
            else:
                connection = endpoint.connect(url, key)
            answers = targets.from_service(brief, stack.enter_context(connection), folder, mark)
        before = answers.already_held
        # A repeated audit asks nothing, and must not pass old answers off as today's.
        heard.setdefault(
            "live" if before < brief.queries else "saved", (answers, brief.queries - before, before)
        )
    return dict(reversed(heard.items()))


def _disagrees(prepared: Path, candidates: Candidates, heard: targets.Heard) -> bool:
    if not BundleRecord.exists(prepared / VICTIM):
        return False
    expected = Bundle(prepared / VICTIM).probabilities(candidates.brief.inputs[:500]).argmax(axis=1)
    return bool((expected != heard.views[0].labels[:500, 0]).mean() > 0.02)


def _hear_copy(candidates: Candidates, folder: Path) -> tuple[targets.Heard, int, int | None]:
    """`folder` is a bundle, or the folder of the attack that made one."""
    attack = folder if Outcome.exists(folder) else folder.parent
    copy = Bundle(folder / COPY_FOLDER if attack == folder else folder)
    if copy.task != candidates.brief.task:
        raise InputError(f"The copy in {folder} has other classes or inputs than the victim.")
    classes = len(copy.task.classes)
    heard = targets.from_model(
        candidates.brief, lambda x: Answers.best_of(copy.probabilities(x), classes)
    )
    return heard, 0, Outcome.read(attack).queries if Outcome.exists(attack) else None


def _write_scores(path: Path, candidates: Candidates, guesses: dict[str, dict[str, Guess]]) -> None:
    brief = candidates.brief
    ids = Pool.of(brief.task, brief.inputs).ids(np.arange(brief.candidates))
    scores = {
        f"{kind} {name}": g.scores for kind, each in guesses.items() for name, g in each.items()
    }
    known = {
        "id": ids,
        "class": brief.labels[: brief.candidates],
        "is_member": candidates.is_member,
    }
    with replacing(path, private=True) as scratch:
        pyarrow.csv.write_csv(pa.table(known | scores), scratch)
