"""What was tested and assumed, and what did not go to plan."""

from pathlib import PurePath

from attacker_client.client.oracle import ENDINGS
from mexmi_lab.preparation.truth import TruthRecord
from mexmi_lab.report import audits
from mexmi_lab.report.figures import count, listed, money, shown
from mexmi_lab.scoring.results import SKIPPED, Condition, Results

_INPUTS = {"image": "images", "text": "texts", "table": "table rows"}


def model(prepared: TruthRecord) -> str:
    victim, task = prepared.setup.victim, prepared.task
    if victim.url:
        name = f"the service at {victim.url}" + (", behind our gateway" if victim.gateway else "")
    elif victim.is_given:
        name = f"the bundle {PurePath(str(victim.bundle)).name}"
    else:
        name = f"trained here: {victim.describe(task.inputs)}"
    seen = ""
    if prepared.train_accuracy is not None:
        seen = (
            f" and {shown(prepared.train_accuracy)} of its {prepared.trained_on:,} training records"
        )
    return (
        f"The victim is {name}. It sorts {_INPUTS[task.inputs.kind]} from "
        f"{PurePath(prepared.setup.data.source).name} into {len(task.classes):,} classes, and gets "
        f"{shown(prepared.test_accuracy)} of {prepared.test_rows:,} unseen ones right{seen}. "
        f"{audits.guarantee(prepared)}"
    ).strip()


def attacker(results: Results) -> str:
    condition = results.arenas[0]
    pool, sentences = condition.prepared.setup.pool, []
    budget = (
        f" and pays for {count([r.budget for r in results.runs])} queries" if results.runs else ""
    )
    sentences.append(
        f"The attacker holds {sum(pool.counts):,} unlabelled inputs ({pool.members:,} training "
        f"records, {pool.non_members:,} like them, {pool.foreign:,} foreign){budget}."
    )
    if condition.prepared.setup.victim.is_asked_directly:
        sentences.append("It has one key; with more it could avoid any limit on a key.")
    elif supply := condition.keys:
        keys = max([supply.available, *(run.keys or 1 for run in results.runs)])
        price = f"at {money(supply.price, results.currency)} each" if supply.price else "free"
        sentences.append(f"It can get {keys:,} API key{'s' if keys > 1 else ''}, {price}.")
    for name, runs in condition.by_attacker().items():
        if runs[0].assumptions:
            sentences.append(f"{name} {listed(runs[0].assumptions)}.")
    return " ".join(sentences)


def gate(results: Results) -> str:
    if results.gate is None:
        return ""
    unmet = [check for check in results.gate if not check.passed]
    if not unmet:
        return "The release gate passed."
    failed = any(check.outcome == "failed" for check in unmet)
    findings = ". ".join(f"{check.arena}: {check.finding}" for check in unmet)
    return f"The release gate {'FAILED' if failed else 'is INCONCLUSIVE'}. {findings}."


def further(results: Results) -> list[str]:
    first, several, sentences = results.arenas[0], bool(results.arenas[1:]), []
    if first.audit and not first.missing:
        sentences += audits.worst_case(first.audit) + audits.method(first.audit)
    for condition in results.arenas:
        prefix = f"{condition.name}: " if several else ""
        if condition is not first and condition.audit:
            said = audits.warnings(first.audit) if first.audit else []
            sentences += [prefix + w for w in audits.warnings(condition.audit) if w not in said]
        sentences += _irregularities(condition, prefix)
    for victim in {
        each.victim: each for each in results.arenas if each.victim != first.victim
    }.values():
        sentences.append(f"{victim.victim}: {model(victim.prepared)}")
    if results.decisions and results.decisions[0].seeds == 1:
        sentences.append("This is one seed, so the intervals leave out the luck of training.")
    if asked := first.prepared.referee_queries:
        sentences.append(f"Scoring cost a further {asked:,} queries, which no attacker saw.")
    return sentences


def _irregularities(condition: Condition, prefix: str) -> list[str]:
    stopped: dict[str, list[str]] = {}
    for run in (run for run in condition.runs if run.ending != "budget_spent"):
        stopped.setdefault(ENDINGS[run.ending], []).append(run.attacker)
    sentences = [
        f"{', '.join(dict.fromkeys(names))} stopped early: {why}." for why, names in stopped.items()
    ]
    sentences += [
        f"The server logged {run.logged_queries:,} queries under the key of {run.attacker}, whose "
        f"journal has {run.journal_queries:,}: the key was also used outside that run."
        for run in condition.runs
        if run.logged_queries not in (None, run.journal_queries)
    ]
    sentences += [f"{m.cell} failed. {m.reason}" for m in condition.missing if m.reason != SKIPPED]
    if skipped := sum(m.reason == SKIPPED for m in condition.missing):
        sentences.append(f"{skipped} cells were skipped.")
    return [prefix + sentence for sentence in sentences]
