"""What changed between two releases' results, and whether that is more than luck."""

from dataclasses import dataclass
from typing import Literal

from scipy import stats

from mexmi_lab.scoring.best_copy import BestCopy, contenders
from mexmi_lab.scoring.intervals import Interval, Z, difference, proportion
from mexmi_lab.scoring.results import Condition, Decision, Results
from shared.errors import InputError

Direction = Literal["worse", "better", "no clear change", "not comparable"]
PRICE_FACTOR = 4
"""The search for a price doubles the queries, so one step can be luck."""
_LEAST_CHANGE = 0.02
_FIGURES = 5


@dataclass(frozen=True)
class Change:
    arena: str
    figure: str
    direction: Direction
    old: Interval | None = None
    new: Interval | None = None
    reason: str = ""


@dataclass(frozen=True)
class Comparison:
    changes: list[Change]
    added: list[str]
    is_same_code: bool

    @property
    def exit_code(self) -> int:
        """What could not be compared might hide a regression, so it does not give 0."""
        directions = {change.direction for change in self.changes}
        return 1 if "worse" in directions else 2 if "not comparable" in directions else 0


def compare(old: Results, new: Results) -> Comparison:
    now = {condition.name: (condition, row) for condition, row in new.rows()}
    if not now.keys() & {condition.name for condition in old.arenas}:
        raise InputError("The two results have no defence of the same name.")
    # Bonferroni's correction keeps the chance of any false regression at 2.5%.
    widening = float(stats.norm.isf(0.025 / (_FIGURES * len(old.arenas)))) / Z
    changes = []
    for earlier, before in old.rows():
        later, row = now.pop(earlier.name, (None, None))
        if reason := _obstacle(earlier, later):
            changes.append(Change(earlier.name, "all", "not comparable", reason=reason))
        elif later and before and row:
            changes += _figures(earlier, before, later, row, widening)
            if old.target_fidelity == new.target_fidelity:
                changes += _price(before, row, later)
    return Comparison(changes, list(now), old.provenance == new.provenance)


def _obstacle(earlier: Condition, later: Condition | None) -> str | None:
    if later is None:
        return "the new results lack it"
    if earlier.missing or later.missing:
        return "some of its cells failed or were skipped"
    old, new = ({(run.attacker, run.budget) for run in each.runs} for each in (earlier, later))
    # An attacker that the planner adds against enforcement goes with that defence.
    if lost := old - new:
        return "the new results lack the attacker {} at {:,} queries".format(*min(lost))
    return None


def _figures(
    earlier: Condition, before: Decision, later: Condition, row: Decision, widening: float
) -> list[Change]:
    def judged(figure: str, old: Interval, new: Interval, rise: Interval | None) -> Change:
        assert rise is not None
        direction: Direction = "no clear change"
        margin = rise.value - rise.low if rise.value > 0 else rise.high - rise.value
        if abs(rise.value) > max(widening * margin, _LEAST_CHANGE):
            direction = "worse" if rise.value > 0 else "better"
        return Change(row.arena, figure, direction, old, new)

    stolen = BestCopy.of(later).change_from(BestCopy.of(earlier))
    old_accuracy, new_accuracy = _accuracy(earlier, before), _accuracy(later, row)
    changes = [
        judged("fidelity", before.fidelity, row.fidelity, stolen),
        judged("accuracy", old_accuracy, new_accuracy, difference(old_accuracy, new_accuracy)),
    ]
    is_doubtful = later.audit and (
        later.audit.failed_controls
        or (later.audit.is_weak and earlier.audit and not earlier.audit.is_weak)
    )
    for figure in ("member_auc", "member_tpr", "false_alarms"):
        old, new = getattr(before, figure), getattr(row, figure)
        if old and (new is None or (is_doubtful and figure != "false_alarms")):
            reason = "the new audit is unsound" if new else "the new results do not measure it"
            changes.append(Change(row.arena, figure, "not comparable", old, new, reason))
        elif old:
            changes.append(judged(figure, old, new, difference(new, old)))
    return changes


def _accuracy(condition: Condition, row: Decision) -> Interval:
    rows = condition.prepared.test_rows
    return row.honest_accuracy or proportion(round(condition.prepared.test_accuracy * rows), rows)


def _price(before: Decision, row: Decision, later: Condition) -> list[Change]:
    old, new = (each.reached.queries if each.reached else None for each in (before, row))
    if not (old or new):
        return []
    budget = max(runs[0].budget for runs in contenders(later))  # What was not enough.
    direction: Direction = "no clear change"
    if new and PRICE_FACTOR * new.high <= (old.low if old else budget):
        direction = "worse"
    elif old and PRICE_FACTOR * old.high <= (new.low if new else budget):
        direction = "better"
    return [Change(row.arena, "queries_to_target", direction, old, new)]
