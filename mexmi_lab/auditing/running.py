"""An audit from start to report."""

import datetime
from contextlib import ExitStack
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Literal

import numpy as np
import pyarrow.csv

from attacker_client.audit import targets
from attacker_client.audit.attacks import MembershipScores, run_attacks
from attacker_client.audit.audit_set import AuditSet
from attacker_client.audit.signals import AttackInputs, Policy
from attacker_client.client.journal import Journal
from attacker_client.client.journal_record import AnswersRecord, ServiceMark, new_run_id
from attacker_client.extraction.records import COPY_FOLDER, MEMBERS_FILE, AttackOutcome
from mexmi_lab.auditing import scoring
from mexmi_lab.auditing.canaries import Canaries
from mexmi_lab.auditing.candidates import Candidates, draw, matched
from mexmi_lab.auditing.groups import by_column
from mexmi_lab.auditing.references import Workshop
from mexmi_lab.auditing.scores_file import write_scores
from mexmi_lab.preparation.folders import MODELS, POOL, TRUTH, VICTIM
from mexmi_lab.preparation.freshness import set_aside_if_changed
from mexmi_lab.preparation.records import read_records
from mexmi_lab.preparation.truth import Truth, TruthRecord
from mexmi_lab.processes.deployment import LocalDeployment
from mexmi_lab.processes.jobs import CpuBudget
from mexmi_lab.scenario.audit_settings import AuditSettings
from mexmi_lab.scenario.schema import Defence
from mexmi_lab.scoring.audit_results import Audit, Target
from shared.client import own_service
from shared.client.connection import own_server
from shared.datasets.pool import Pool
from shared.errors import InputError
from shared.files import content_key
from shared.models.bundle import Bundle
from shared.protocols.answers import Answers
from shared.provenance import provenance

ANSWERS = "answers"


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
    policy: Policy | None = None


def audit(
    prepared: Path,
    out: Path,
    settings: AuditSettings,
    sources: Sources,
    cpus: CpuBudget,
    scores_file: Path | None = None,
) -> Audit:
    truth = Truth.read(prepared / TRUTH)
    workshop = Workshop(prepared, truth.record, settings, prepared / MODELS, cpus)
    pool_ids = _pool_of(sources.copy, prepared) if sources.copy else set()
    candidates = _draw(truth, settings, sources, pool_ids)
    audit_set, is_member, seed = candidates.audit_set, candidates.is_member, settings.seed
    records = read_records(prepared / TRUTH, candidates.rows)
    classes = np.array(audit_set.task.classes)[audit_set.labels]
    columns = by_column(records, settings.by)
    for_copy = matched(candidates, pool_ids)
    # Asking comes first: a wrong key or folder should not wait for the references' training.
    first, *_ = obtained = _obtain(prepared, out, audit_set, sources, truth.record)
    models, choice = workshop.references(candidates, first.outputs)
    scores: dict[str, dict[str, MembershipScores]] = {
        each.kind: run_attacks(AttackInputs(audit_set, each.outputs, models, each.policy))
        for each in obtained
    }

    def target(each: _Obtained) -> Target:
        rows = for_copy if each.kind == "copy" else np.ones_like(is_member)
        attacks = {name: attack.take(rows) for name, attack in scores[each.kind].items()}
        groups = {name: values[rows] for name, values in columns.items()}
        return Target(
            kind=each.kind,
            queries=each.queries,
            earlier_queries=each.earlier_queries,
            is_another_model=_is_another_model(prepared, audit_set, each),
            findings=scoring.score(attacks, is_member[rows], classes[rows], groups, seed),
        )

    found, blind = [*map(target, obtained)], scoring.blind(audit_set, is_member, seed)
    if scores_file:
        best = scores[first.kind][found[0].findings.best].scores
        write_scores(scores_file, candidates, records, best, scores, seed)
    canaries = None if first.kind == "copy" else Canaries.plant(truth, workshop)
    return Audit(
        version=version("mexmi-lab"),
        provenance=provenance(),
        date=datetime.date.today(),
        prepared=truth.record.shareable(),
        settings=settings.replace(references=len(models), views=audit_set.views),
        blind_auc=blind.auc,
        blind_tpr=blind.tpr_at_1_percent,
        references=choice,
        canaries=canaries and canaries.findings(first.outputs.views[0], first.policy),
        targets=found,
    )


def train_ahead(prepared: Path, settings: AuditSettings, models: Path, cpus: CpuBudget) -> None:
    """Train all that needs no paid answer, so that several audits of one victim find it ready."""
    truth = Truth.read(prepared / TRUTH)
    workshop = Workshop(prepared, truth.record, settings, models, cpus)
    if truth.record.model_digest:
        workshop.references(draw(truth, settings))
        Canaries.plant(truth, workshop)


def _draw(truth: Truth, settings: AuditSettings, sources: Sources, pool: set[str]) -> Candidates:
    if sources.answers is None:
        return draw(truth, settings, preferred=pool)
    journal = _journal_in(sources.answers)
    names = {name.split("-")[1] for name in journal.asks if name.startswith("view-")}
    settings = settings.replace(views=settings.views or len(names) or None)
    return draw(truth, settings, answered=journal.answers_by_id()[0])


def _journal_in(folder: Path) -> Journal:
    folder = folder / ANSWERS if (folder / ANSWERS).is_dir() else folder
    AnswersRecord.read(folder)
    return Journal(folder)


def _attack_of(copy: Path) -> Path | None:
    """`copy` is a bundle, or the folder of the attack that made one."""
    return next(filter(AttackOutcome.exists, (copy, copy.parent)), None)


def _pool_of(copy: Path, prepared: Path) -> set[str]:
    if attack := _attack_of(copy):
        return set(pyarrow.csv.read_csv(attack / MEMBERS_FILE)["id"].to_pylist())
    pool = Pool.read(prepared / POOL)
    return set(pool.ids(np.arange(len(pool))))


def _obtain(
    prepared: Path, out: Path, audit_set: AuditSet, sources: Sources, record: TruthRecord
) -> list[_Obtained]:
    """In the report's order: the live service, saved answers, the copy."""
    obtained = [_from_copy(audit_set, sources.copy)] if sources.copy else []
    if sources.answers:
        saved = targets.from_journal(audit_set, _journal_in(sources.answers))
        obtained.insert(0, _Obtained("saved", saved, 0, audit_set.queries, True))
    if sources.url or not obtained:
        asked = _from_service(prepared, out, audit_set, sources, record)
        if all(each.kind != asked.kind for each in obtained):
            obtained.insert(0, asked)
    return obtained


def _from_service(
    prepared: Path, out: Path, audit_set: AuditSet, sources: Sources, record: TruthRecord
) -> _Obtained:
    policy = None
    with ExitStack() as stack:
        victim = record.setup.victim
        if url := sources.url or (victim.url if victim.is_asked_directly else None):
            mark = ServiceMark.of(url, sources.api_key)
            connection = own_service.connect(url, sources.api_key)
        else:
            defence = (sources.api or Defence()).answers_only
            policy = defence.policy.apply
            # No URL or key tells local victims apart, so their model and policy stand in for both.
            local = content_key(record.digest, defence)
            mark = ServiceMark.of(f"victim {local}", local)
            deployment = stack.enter_context(LocalDeployment.open(prepared / VICTIM, defence, out))
            (key,) = deployment.keys_for("audit", 1)
            connection = own_server(stack.enter_context(deployment.served()), key)
        stack.enter_context(connection)
        if url and Journal(out / ANSWERS).answered:
            AnswersRecord(run_id=new_run_id(), service=mark).begin(out / ANSWERS)
            rows = audit_set.task, audit_set.inputs, audit_set.labels
            set_aside_if_changed(out / ANSWERS, out / f"{ANSWERS}-earlier", connection, *rows)
        outputs = targets.from_service(audit_set, connection, out / ANSWERS, mark)
    # A repeated audit asks nothing, and must not pass old answers off as today's.
    kind: Literal["live", "saved"] = "live" if outputs.paid else "saved"
    earlier = Journal(out / ANSWERS).answered - outputs.paid
    return _Obtained(kind, outputs, outputs.paid, earlier, bool(url), policy)


def _from_copy(audit_set: AuditSet, folder: Path) -> _Obtained:
    attack = _attack_of(folder)
    copy = Bundle(folder / COPY_FOLDER if attack == folder else folder)
    if copy.task != audit_set.task:
        raise InputError(f"The copy in {folder} has other classes or inputs than the victim.")
    classes = len(copy.task.classes)
    outputs = targets.from_model(
        audit_set, lambda x: Answers.best_of(copy.probabilities(x), classes)
    )
    return _Obtained("copy", outputs, 0, AttackOutcome.read(attack).queries if attack else None)


def _is_another_model(prepared: Path, audit_set: AuditSet, target: _Obtained) -> bool:
    if not (target.should_match_victim and TruthRecord.read(prepared / TRUTH).model_digest):
        return False
    expected = Bundle(prepared / VICTIM).probabilities(audit_set.inputs[:500]).argmax(axis=1)
    return bool((expected != target.outputs.views[0].labels[:500, 0]).mean() > 0.02)
