"""The findings in plain sentences, and the decision table."""

import csv
import io
from statistics import fmean

from attacker_client.client.oracle import ENDINGS
from mexmi_lab.report import audits
from mexmi_lab.report.figures import DETECTOR_NAMES, Table, count, inline, percent, ranged
from mexmi_lab.scoring.decisions import contenders, controls_for
from mexmi_lab.scoring.intervals import Interval
from mexmi_lab.scoring.results import SKIPPED, Condition, Decision, Results
from shared.files import as_text


def findings(results: Results) -> list[str]:
    conditions = {condition.name: condition for condition in results.arenas}
    sentences = _gate(results)
    if results.decisions:
        first, *others = results.decisions
        sentences += _baseline(first, conditions[first.arena], results)
        sentences += _comparison(first, others)
    for condition in results.arenas:
        sentences += _irregularities(
            condition, f"{condition.name}: " if len(conditions) > 1 else ""
        )
    return sentences


def theft(results: Results) -> Table:
    headings = [
        "Defence",
        "Best attacker",
        "Fidelity",
        "Change",
        f"To reach {results.target_fidelity:.0%}: queries",
        "Money",
        "Seconds",
        "First alarm, at query",
        "Fidelity by then",
    ]
    priced = {
        condition.name: condition.price or (condition.keys and condition.keys.price)
        for condition in results.arenas
    }
    rows = []
    for row in results.decisions:
        cost = ["not reached", "–", "–"]
        if found := row.reached:
            money = ranged(found.money, ",.2f") if priced[row.arena] else "free"
            cost = [
                _in_seeds(found.queries, found.seeds, row.seeds),
                money,
                ranged(found.seconds, ",.0f"),
            ]
        change = ranged(row.change, "+.1%")
        alarm = (
            _in_seeds(row.alarm_queries, row.alarmed_seeds, row.seeds)
            if row.alarm_queries
            else ("only as a group" if row.flagged_as_group else "none")
        )
        rows.append(
            [
                row.arena,
                row.attacker,
                ranged(row.fidelity),
                change,
                *cost,
                alarm,
                ranged(row.alarm_fidelity),
            ]
        )
    return Table(headings, rows)


def controls(results: Results) -> Table:
    headings = [
        "Defence",
        "Best copy",
        "Always the commonest class",
        "True labels, no API",
        "On the victim's errors: best copy",
        "True labels",
    ]
    rows = [
        [
            row.arena,
            ranged(row.fidelity),
            percent([row.commonest_class.value]),
            *map(ranged, (row.true_label_fidelity, row.on_errors, row.true_label_on_errors)),
        ]
        for row in results.decisions
        if row.commonest_class
    ]
    return Table(headings, rows)


def cost(results: Results) -> Table:
    headings = [
        "Defence",
        "Member AUC",
        "Members found at 1% FPR",
        "Honest accuracy",
        "Change",
        "Calibration error",
        "Score distortion",
        "False alarms",
        "Latency, ms",
    ]
    rows = [
        [
            row.arena,
            ranged(row.member_auc, ".3f", "not audited"),
            ranged(row.member_tpr),
            ranged(row.honest_accuracy),
            ranged(row.accuracy_change, "+.1%"),
            ranged(row.calibration_error, ".3f"),
            ranged(row.distortion, ".3f"),
            ranged(row.false_alarms, ".0%"),
            ranged(row.latency_ms, ".1f"),
        ]
        for row in results.decisions
    ]
    return Table(
        headings, rows if any(r.member_auc or r.honest_accuracy for r in results.decisions) else []
    )


def as_csv(results: Results) -> str:
    """A row for each figure of the decision table."""
    writer = csv.writer(file := io.StringIO())
    writer.writerow(["defence", "attacker", "figure", "value", "low", "high"])
    for row in results.decisions:
        reached = {f"{name}_to_target": value for name, value in row.reached or ()}
        names = [as_text(row.arena), as_text(row.attacker)]
        writer.writerows(
            [*names, figure, *dict(found).values()]
            for figure, found in (dict(row) | reached).items()
            if isinstance(found, Interval)
        )
    return file.getvalue()


def _in_seeds(found: Interval, seeds: int, of: int) -> str:
    return ranged(found, ",.0f") if seeds >= of else f"{found.value:,.0f}\nin {seeds} of {of} seeds"


def _gate(results: Results) -> list[str]:
    if results.gate is None:
        return []
    failed = [f"{check.arena}: {check.finding}" for check in results.gate if not check.passed]
    return [
        f"The release gate FAILED. {'. '.join(failed)}." if failed else "The release gate passed."
    ]


def _baseline(row: Decision, condition: Condition, results: Results) -> list[str]:
    runs = contenders(condition)[0]
    where = f"Under '{condition.name}' ({condition.description}), " if results.arenas[1:] else ""
    opening = f"{count([run.journal_queries for run in runs])} queries bought a copy"
    sentences = [
        f"{where}{opening} that agrees with the victim on {row.fidelity.value:.1%} of "
        f"{condition.prepared.test_rows:,} unseen inputs. The best attacker was {row.attacker}."
    ]
    sentences[0] += "".join(f" It {note}." for note in runs[0].assumptions)
    if row.attacker != "random" and (random := condition.by_attacker().get("random")):
        sentences[0] += (
            f" Plain random queries reached {percent([r.fidelity.value for r in random])}."
        )
    if (price := row.reached) and price.seeds == row.seeds:
        target, queries = results.target_fidelity, price.queries.value
        sentences.append(f"A copy with {target:.0%} fidelity took {queries:,.0f} queries.")
    sentences += _against_controls(row, condition) + _key_assumption(condition)
    if row.alarm_queries and row.alarm_fidelity:
        detector = next(run.first_alarm.detector for run in runs if run.first_alarm)
        sentences.append(
            f"It was flagged by {DETECTOR_NAMES.get(detector, detector)} after "
            f"{row.alarm_queries.value:,.0f} queries, when a copy would have reached "
            f"{row.alarm_fidelity.value:.1%}."
        )
    elif runs[0].evidence:
        group = ", though they were flagged as a group" if row.flagged_as_group else ""
        sentences.append(f"No detector flagged any one of its keys{group}.")
    if condition.audit:
        sentences += audits.findings(condition.audit)
    elif leak := [found for run in runs if (found := run.membership.same_distribution)]:
        verdict = "" if all(found.auc.low > 0.5 for found in leak) else "not measurably "
        sentences.append(
            f"Its copy told training records from similar unseen ones {verdict}better than "
            f"guessing (AUC {fmean(found.auc.value for found in leak):.2f}; guessing scores 0.50). "
            "An audit may find more."
        )
    if asked := condition.prepared.referee_queries:
        sentences.append(f"Scoring cost a further {asked:,} queries, which no attacker saw.")
    return sentences


def _against_controls(row: Decision, condition: Condition) -> list[str]:
    if row.commonest_class is None:
        return []
    sentence = f"Always giving the commonest answer would score {row.commonest_class.value:.1%}."
    if labelled := row.true_label_fidelity:
        control = controls_for(condition, row.attacker)[0]
        sentence += (
            f" With {control.labels:,} true labels and no API, {control.attacker} reached "
            f"{labelled.value:.1%}."
        )
        if labelled.value >= row.fidelity.low:
            sentence += (
                " So the API gives away little beyond labels: it saves a thief the cost of "
                "labelling, and hiding its scores cannot prevent that."
            )
    if row.on_errors:
        sentence += f" The copy repeats {row.on_errors.value:.0%} of the victim's mistakes"
        chance = row.true_label_on_errors
        sentence += f", against {chance.value:.0%} from true labels." if chance else "."
    return [sentence]


def _key_assumption(condition: Condition) -> list[str]:
    if condition.prepared.setup.victim.url:
        return ["Each attacker had one key. One with more could avoid any limit on a key."]
    if (supply := condition.keys) is None:
        return []
    used = max(run.keys or 1 for run in condition.runs)
    price = f"at {supply.price:,.2f} each" if supply.price else "free"
    return [
        f"The scenario assumes that an attacker can get {max(supply.available, used):,} API keys, "
        f"{price}; the most that one used here was {used:,}. Set [keys] to your own terms."
    ]


def _comparison(first: Decision, others: list[Decision]) -> list[str]:
    changes = [(row, row.change) for row in others if row.change]
    sentences = []
    for row, change in sorted(changes, key=lambda pair: pair[1].value):
        if change.high < 0 or change.low > 0:
            verb = "lowered" if change.value < 0 else "raised"
            sentences.append(
                f"'{row.arena}' {verb} the best copy's fidelity to {row.fidelity.value:.1%}, "
                f"a change of {inline(change, '+.1%')}.{_price(first, row)}"
            )
    if idle := [f"'{row.arena}'" for row, change in changes if change.low <= 0 <= change.high]:
        sentences.append(f"{', '.join(idle)} made no measurable difference to the copy.")
    if changes and first.seeds == 1:
        sentences.append("This is one seed, so the intervals leave out the luck of training.")
    return sentences


def _price(first: Decision, row: Decision) -> str:
    """What honest users pay for a defence, beyond what they did before."""
    if not (row.distortion and first.distortion and row.accuracy_change and row.false_alarms):
        return ""
    costs = [
        row.accuracy_change.high < 0 and f"lose {-row.accuracy_change.value:.1%} of right answers",
        row.distortion.low > first.distortion.high
        and f"get answers with {row.distortion.value / 2:.0%} of the probability moved or left out",
        row.false_alarms.value > 0 and f"are flagged in {row.false_alarms.value:.0%} of cases",
    ]
    paid = " and ".join(cost for cost in costs if cost)
    return f" Honest users {paid}." if paid else " It had no measurable cost to honest users."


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
