"""An audit as sentences and table rows."""

from mexmi_lab.report.figures import UNMEASURABLE, Table, inline, percent, ranged
from mexmi_lab.scoring.audit_results import Audit, Target
from mexmi_lab.scoring.membership_metrics import RocMetrics

NAMES = {"live": "the live API", "saved": "saved answers", "copy": "the stolen copy"}
_MEASURES = ["AUC", "Found at 1% FPR", "Found at 0.1% FPR", "Accuracy", "Precision", "Recall"]


def findings(audit: Audit) -> list[str]:
    sentences = [_verdict(target) for target in audit.targets]
    sentences += [
        f"Warning: {NAMES[target.kind]} may be of another model than the prepared victim."
        for target in audit.targets
        if target.is_another_model
    ]
    if not audit.blind_auc.is_chance:
        sentences.append(
            "Warning: members and non-members can be told apart without the model "
            f"(AUC {audit.blind_auc.value:.2f}), so these figures may measure that and not a leak."
        )
    if not all(target.findings.shuffled_auc.is_chance for target in audit.targets):
        sentences.append(
            "Warning: shuffled membership did not look like chance; distrust this audit."
        )
    if both := audit.prepared.on_both_sides:
        sentences.append(
            f"{both:,} records were listed as both members and non-members, and left out."
        )
    return sentences


def targets(audit: Audit) -> Table:
    rows = [
        [
            NAMES[target.kind],
            f"{target.queries:,}"
            + (f"\n{target.earlier_queries:,} earlier" if target.earlier_queries else ""),
            target.findings.best,
            *_measures(target.findings.headline),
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
        [*rows, ['always "member"', "0.500", "0%", "0%", share, share, "100%"]],
    )


def classes(target: Target) -> Table:
    leaks = sorted(target.findings.by_class, key=lambda leak: -leak.auc.value)
    rows = [
        [
            c.name,
            f"{c.candidates:,}",
            ranged(c.auc, ".3f"),
            ranged(c.tpr_at_1_percent, absent=UNMEASURABLE),
        ]
        for c in leaks
    ]
    return Table(["Class", "Candidates", *_MEASURES[:2]], rows)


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


def _verdict(target: Target) -> str:
    found, name = target.findings.headline, NAMES[target.kind]
    tpr = found.tpr_at_1_percent
    figures = f"AUC {inline(found.auc, '.3f')}, where guessing scores 0.5"
    if found.auc.low <= 0.5 and not (tpr and tpr.low > 0.01):
        return f"No attack that we ran on {name} found a measurable leak: {figures}."
    rate = f" It finds {inline(tpr)} of them while accusing 1% of non-members." if tpr else ""
    return f"An attack on {name} tells training records from others: {figures}.{rate}"
