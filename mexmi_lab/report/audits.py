"""An audit as sentences and table rows."""

import math

from attacker_client.audit.attacks import FEWEST_REFERENCES
from attacker_client.audit.imitation import CLOSE
from mexmi_lab.preparation.truth import TruthRecord
from mexmi_lab.report.figures import UNMEASURABLE, Table, inline, percent, ranged
from mexmi_lab.scoring.audit_results import Audit, GroupLeak, Target
from mexmi_lab.scoring.membership_metrics import RocMetrics

NAMES = {"live": "the live API", "saved": "saved answers", "copy": "the stolen copy"}
_MEASURES = ["AUC", "Found at 1% FPR", "Found at 0.1% FPR", "Accuracy", "Precision", "Recall"]


_SOURCES = {
    "victim": "trained as the victim was",
    "stated": "as you stated them",
    "graph": "of the kind that the model's ONNX graph shows",
    "answers": "of the kind that imitates the victim's answers best",
}


def findings(audit: Audit) -> list[str]:
    sentences = [verdict(audit, target) for target in audit.targets]
    return sentences + warnings(audit) + worst_case(audit) + method(audit)


def verdict(audit: Audit, target: Target) -> str:
    found, name = target.findings.held_out, NAMES[target.kind]
    figures = f"AUC {inline(found.auc, '.3f')}, where guessing scores 0.5"
    if audit.shows_leak(target):
        tpr = found.tpr_at_1_percent
        rate = f" It finds {inline(tpr)} of them while accusing 1% of non-members." if tpr else ""
        return f"An attack on {name} tells training records from others: {figures}.{rate}"
    if found.auc.low > 0.5:
        return (
            f"An attack on {name} scores {figures}, but a control that never sees the model scores "
            f"{inline(audit.blind_auc, '.3f')}. So this audit shows neither a leak nor its absence."
        )
    return f"No attack that we ran on {name} found a measurable leak: {figures}."


def warnings(audit: Audit) -> list[str]:
    failures = {
        "blind": "members and non-members can be told apart without the model "
        f"(AUC {audit.blind_auc.value:.2f}), so these figures may measure that and not a leak",
        "shuffled": "shuffled membership did not look like chance; distrust this audit",
        "another model": "the answers may be of another model than the prepared victim",
    }
    causes = [failures[control] for control in audit.failed_controls]
    if audit.lacks_references:
        causes.append(
            f"the strongest attacks need {FEWEST_REFERENCES} reference models and did not run, so "
            "the leak may be larger"
        )
    if audit.references and audit.references.is_far:
        causes.append(
            "no reference model imitates the victim closely, so the leak may be larger; name its "
            "learner under [audit], or with --learner"
        )
    return [f"Warning: {cause}." for cause in causes]


def worst_case(audit: Audit) -> list[str]:
    target, sentences = audit.targets[0], []
    found = target.findings
    if audit.shows_leak(target):
        if found.exposed and found.exposed.value:
            sentences.append(
                f"{inline(found.exposed)} of the training records are exposed: the attack names "
                "them while being right nine times in ten."
            )
        for column, leaks in {"class": found.by_class, **found.by_column}.items():
            # By the interval's lower end, or the smallest group would usually win by luck.
            worst = max(leaks, key=lambda leak: leak.auc.low, default=None)
            if worst and worst.auc.low > found.held_out.auc.value:
                sentences.append(
                    f"By {column}, '{worst.name}' leaks most: AUC {inline(worst.auc, '.3f')}."
                )
    if canaries := audit.canaries:
        bound = math.floor(10 * canaries.epsilon_at_least) / 10
        sentences.append(
            f"As a worst case, {canaries.planted:,} mislabelled canaries were planted in a twin of "
            f"the victim, and {canaries.found:,} were found with no false accusation."
            + (f" That puts its ε above {bound:g}, with 95% confidence." if bound else "")
        )
    return sentences


def method(audit: Audit) -> list[str]:
    sentences = []
    if choice := audit.references:
        sentences.append(
            f"The {choice.count} reference models are {_SOURCES[choice.source]}: {choice.learner}, "
            f"each on {choice.rows:,} rows."
        )
        if choice.closeness is not None:
            sentences[-1] += (
                f" Their closeness to the victim is {choice.closeness:.2f}; 1 is a match, and "
                f"under {CLOSE} is far."
            )
    if both := audit.prepared.on_both_sides:
        sentences.append(
            f"{both:,} records were listed as both members and non-members, and left out."
        )
    return sentences


def guarantee(prepared: TruthRecord) -> str:
    if not (privacy := prepared.privacy):
        return ""
    outside = "the class names and the number of rows"
    if prepared.task.inputs.kind == "table":
        outside = f"each column's categories or rough centre and scale, {outside}"
    return (
        f"It was trained with differential privacy for each row, at ε = {privacy.epsilon:g} and "
        f"δ = {privacy.delta:.2g}. Outside that guarantee are {outside}."
    )


def targets(audit: Audit) -> Table:
    rows = [
        [
            NAMES[target.kind],
            f"{target.queries:,}"
            + (f"\n{target.earlier_queries:,} earlier" if target.earlier_queries else ""),
            target.findings.best,
            *_measures(target.findings.held_out),
            ranged(target.findings.shuffled_auc, ".3f"),
        ]
        for target in audit.targets
    ]
    return Table(["Target", "Queries", "Best attack", *_MEASURES, "AUC if shuffled"], rows)


def attacks(target: Target) -> Table:
    rows = [[name, *_measures(found)] for name, found in target.findings.attacks.items()]
    share = percent([target.findings.held_out.member_share])
    return Table(
        ["Attack", *_MEASURES],
        [*rows, ['always "member"', "0.500", "1%", "0.1%", share, share, "100%"]],
    )


def groups(column: str, leaks: list[GroupLeak]) -> Table:
    rows = [
        [
            leak.name,
            f"{leak.candidates:,}",
            ranged(leak.auc, ".3f"),
            ranged(leak.tpr_at_1_percent, absent=UNMEASURABLE),
            ranged(leak.exposed),
        ]
        for leak in sorted(leaks, key=lambda leak: -leak.auc.value)
    ]
    return Table([column, "Candidates", *_MEASURES[:2], "Members exposed"], rows)


def _measures(found: RocMetrics) -> list[str]:
    rates = [
        ranged(rate, absent=UNMEASURABLE)
        for rate in (found.tpr_at_1_percent, found.tpr_at_01_percent)
    ]
    return [
        ranged(found.auc, ".3f"),
        *rates,
        ranged(found.accuracy),
        percent([found.precision]),
        percent([found.recall]),
    ]
