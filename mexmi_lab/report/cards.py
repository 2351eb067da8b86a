"""The three verdicts in words, with the rule behind each severity."""

from dataclasses import dataclass

from mexmi_lab.report import audits
from mexmi_lab.report.figures import DETECTOR_NAMES, count, exact, in_seeds, inline, money, shown
from mexmi_lab.scoring import verdicts
from mexmi_lab.scoring.decisions import controls_for
from mexmi_lab.scoring.results import Condition, Decision, Results
from mexmi_lab.scoring.verdicts import Severity, Topic

RULES: dict[Topic, str] = {
    "copying": "High: a copy reached the target. Low: our strongest attacker clearly got less "
    "than halfway there from the commonest answer. Medium: in between.",
    "leakage": f"High: at least {exact(verdicts.HIGH_TPR)} of members are found at 1% false "
    f"positives or, with few records, the AUC is {verdicts.HIGH_AUC}. Medium: a smaller leak. "
    "Low: a sound audit finds none, and rules out a high one.",
    "detection": "High: a thief reached the target before any alarm on its keys, or nothing "
    "watched. Medium: one that fell short raised none. Low: all were flagged in time.",
}
IDENTIFIERS: dict[Topic, tuple[str, ...]] = {
    "copying": ("MITRE ATLAS AML.T0024.002", "OWASP ML05:2023", "AISVS 11.2.2, 11.3.1 to 11.3.4"),
    "leakage": ("MITRE ATLAS AML.T0024.000", "OWASP ML04:2023", "AISVS 11.2.4, 11.2.5"),
    "detection": (),
}


@dataclass(frozen=True)
class Card:
    topic: Topic
    severity: Severity
    headline: str
    detail: str

    @property
    def rule(self) -> str:
        return RULES[self.topic]

    @property
    def identifiers(self) -> tuple[str, ...]:
        return IDENTIFIERS[self.topic]


def cards(results: Results) -> list[Card]:
    """They are about the first row, which stands for the service as it is."""
    (condition, row), *_ = results.rows()
    found = []
    for verdict in verdicts.verdicts(condition, row, results.target_fidelity):
        if row is None or condition.missing:
            words = "No verdict.", f"Some cells of '{condition.name}' failed or were skipped."
        elif verdict.topic == "copying":
            words = _copying(condition, row, results)
        elif verdict.topic == "leakage":
            words = _leakage(condition, verdict.severity)
        else:
            words = _detection(condition, row, results.target_fidelity)
        found.append(Card(verdict.topic, verdict.severity, *words))
    return found


def price_of(condition: Condition, row: Decision, currency: str | None) -> str:
    """With the attacker who paid it, which need not be the one with the best final copy."""
    reached = row.reached
    assert reached is not None
    seeds = len(condition.by_attacker()[reached.attacker])
    paid = f", or {money(reached.money.value, currency)}" if reached.money.value else ""
    return (
        f"{reached.queries.value:,.0f} queries{paid} "
        f"({reached.attacker}{in_seeds(reached.seeds, seeds)})"
    )


def _copying(condition: Condition, row: Decision, results: Results) -> tuple[str, str]:
    target = exact(results.target_fidelity)
    spent = count([run.journal_queries for run in condition.by_attacker()[row.attacker]])
    details = [f"The best copy agrees on {inline(row.fidelity)}, from {spent} queries."]
    if row.commonest_class:
        details.append(
            f"Always giving the commonest answer scores {shown(row.commonest_class.value)}."
        )
    if labelled := row.true_label_fidelity:
        labels = controls_for(condition, row.attacker)[0].labels
        details.append(
            f"With {labels:,} true labels and no API, a thief gets {shown(labelled.value)}."
        )
        if labelled.value >= row.fidelity.low:
            details.append("So the API gives away little more than the work of labelling.")
    if row.reached:
        price = price_of(condition, row, results.currency)
        headline = f"A copy that agrees with your model on {target} of inputs costs {price}."
        return headline, " ".join(details)
    weak = not verdicts.faced_full_strength(condition)
    details.append(
        "Our strongest attacker did not run in full, so a real thief may do better."
        if weak
        else "A larger budget may reach the target."
    )
    return f"No copy reached {target} agreement with your model.", " ".join(details)


def _leakage(condition: Condition, severity: Severity) -> tuple[str, str]:
    if (audit := condition.audit) is None:
        need = "[audit]" if condition.prepared.trained_on else "data.trained_on and [audit]"
        return "Not audited.", f"To measure it, give the scenario {need}."
    target, warnings = audit.targets[0], audits.warnings(audit)
    found = target.findings.held_out
    tpr, auc = found.tpr_at_1_percent, f"AUC {inline(found.auc, '.3f')}; guessing scores 0.5."
    if severity in ("high", "medium") and tpr and tpr.low > 0.01:
        headline = f"An attack finds {shown(tpr.value)} of the training records; guessing finds 1%."
        return headline, " ".join(["That is while wrongly naming 1% of others.", auc, *warnings])
    if severity in ("high", "medium"):
        headline = "An attack tells training records from others."
    elif severity == "low":
        headline = "No attack that we ran found a leak."
    else:
        headline = "The audit cannot say how much leaks."
        warnings = warnings or ["It has too few records to rule out a large leak."]
    rate = [f"It finds {inline(tpr)} of members; guessing finds 1%."] if tpr else []
    return headline, " ".join([*rate, auc, *warnings])


def _detection(condition: Condition, row: Decision, target: float) -> tuple[str, str]:
    if condition.prepared.setup.victim.is_asked_directly:
        return "Not measured.", "Your service's own alarms cannot be seen from outside."
    if not condition.is_watched:
        return "No detector watched.", "Nobody would be told of a theft."
    late = verdicts.escapes(condition, target)
    name = late[0].attacker if late else row.attacker
    runs = condition.by_attacker()[name]
    alarms, details = [run.first_alarm for run in runs if run.first_alarm], []
    if not late:
        headline = "Every thief was flagged before it had its copy."
    elif late[0].peak_fidelity >= target:
        won = sum(run.attacker == name and run.peak_fidelity >= target for run in late)
        headline = (
            f"{name} had its copy before any of its keys was flagged{in_seeds(won, len(runs))}."
        )
    else:
        unseen = in_seeds(len(runs) - len(alarms), len(runs))
        headline = f"No key of {name} was flagged{unseen}, though its copy fell short."
    if (keys := max(run.keys or 1 for run in runs)) > 1:
        details.append(f"{name} spread its queries over {keys:,} keys.")
    if alarms:
        detectors = dict.fromkeys(DETECTOR_NAMES.get(a.detector, a.detector) for a in alarms)
        details.append(
            f"{name} was flagged{in_seeds(len(alarms), len(runs))} by {' or '.join(detectors)}, "
            f"after {count([alarm.queries for alarm in alarms])} queries."
        )
    if grouped := sum(run.flagged_as_group for run in runs):
        details.append(
            f"Its keys were flagged as a group{in_seeds(grouped, len(runs))}, by the attack's end; "
            "that stops none of them."
        )
    if row.false_alarms:
        details.append(f"{inline(row.false_alarms)} of honest clients were flagged.")
    if specialised := condition.false_alarms and condition.false_alarms.of_specialised:
        details.append(f"So were {inline(specialised)} of those who send one kind of input.")
    return headline, " ".join(details)
