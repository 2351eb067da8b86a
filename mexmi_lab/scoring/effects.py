"""What a defence changes for thieves, members and honest users, and which one to switch on."""

from dataclasses import dataclass
from typing import Literal, Self

from mexmi_lab.scenario.gate import Accept
from mexmi_lab.scoring.best_copy import BestCopy
from mexmi_lab.scoring.intervals import Interval, difference, proportion
from mexmi_lab.scoring.results import Condition, Decision, Results

Cost = Literal["accuracy", "scores", "false alarms", "latency"]
NOTICEABLE_MS = 20
"""Latency is measured beside other work, so a rise must be this large, and threefold, to count."""
NEARLY_AS_GOOD = 0.9
TRACING_WORTH = 0.25
"""Being able to prove a theft counts as much as removing this share of it."""


@dataclass(frozen=True)
class Effect:
    """One complete row beside another."""

    condition: Condition
    row: Decision
    before: Decision
    fidelity: Interval
    member_auc: Interval | None
    """None unless both have an audit whose controls held."""
    member_tpr: Interval | None

    @classmethod
    def of(cls, results: Results, name: str, baseline: str) -> Self | None:
        """None if either is incomplete."""
        rows = {condition.name: (condition, row) for condition, row in results.rows()}
        (new, row), (old, before) = rows[name], rows[baseline]
        if row is None or before is None or new.missing or old.missing:
            return None
        is_sound = all(each.audit and not each.audit.failed_controls for each in (new, old))
        return cls(
            new,
            row,
            before,
            BestCopy.of(new).change_from(BestCopy.of(old)),
            difference(row.member_auc, before.member_auc) if is_sound else None,
            difference(row.member_tpr, before.member_tpr) if is_sound else None,
        )

    @property
    def leak_direction(self) -> int:
        """−1 if it clearly fell, 1 if it clearly rose by either measure, and otherwise 0."""
        changes = [change for change in (self.member_auc, self.member_tpr) if change]
        if any(change.low > 0 for change in changes):
            return 1
        return -1 if any(change.high < 0 for change in changes) else 0

    @property
    def accuracy(self) -> Interval | None:
        return difference(self.row.accuracy_change, self.before.accuracy_change)

    @property
    def enforced_false_alarms(self) -> Interval | None:
        """The honest clients who would be blocked or degraded: ordinary or specialised ones."""
        replayed, api = self.condition.false_alarms, self.condition.api or {}
        if replayed is None or api.get("enforcement", "alert") == "alert":
            return None
        ordinary = proportion(replayed.flagged, replayed.clients)
        return max(ordinary, replayed.of_specialised or ordinary, key=lambda share: share.value)

    @property
    def costs(self) -> list[Cost]:
        """Those that are clearly greater than before."""
        row, before, enforced = self.row, self.before, self.enforced_false_alarms
        distortion = difference(row.distortion, before.distortion)
        alarms = difference(row.false_alarms, before.false_alarms)
        slow, quick = row.latency_ms, before.latency_ms
        found: dict[Cost, object] = {
            "accuracy": self.accuracy and self.accuracy.high < 0,
            "scores": distortion and distortion.low > 0,
            "false alarms": (alarms and alarms.low > 0) or (enforced and enforced.value),
            "latency": slow and quick and slow.value > 3 * quick.value + NOTICEABLE_MS,
        }
        return [cost for cost, is_paid in found.items() if is_paid]

    def excesses(self, accept: Accept) -> list[Cost]:
        """The costs that are more than the scenario accepts."""
        row, before = self.row, self.before
        rises: dict[Cost, tuple[list[Interval | None], float]] = {
            "accuracy": ([self.accuracy and self.accuracy.negated], accept.accuracy_loss),
            "scores": ([row.distortion], accept.distortion),
            "false alarms": (
                [difference(row.false_alarms, before.false_alarms), self.enforced_false_alarms],
                accept.false_alarms,
            ),
            "latency": ([difference(row.latency_ms, before.latency_ms)], accept.latency_ms),
        }
        return [
            cost
            for cost, (figures, limit) in rises.items()
            if any(figure and figure.value > limit for figure in figures)
        ]

    @property
    def makes_traceable(self) -> bool:
        return self.row.traced_seeds == self.row.seeds and not self.before.traced_seeds

    @property
    def benefit(self) -> float:
        """The shares of the theft and of the leak that it clearly removes, and any proof."""
        before, shares = self.before, TRACING_WORTH * self.makes_traceable
        if self.fidelity.low > 0 or self.leak_direction > 0:
            return 0
        if self.fidelity.high < 0:
            floor = before.commonest_class.value if before.commonest_class else 0
            shares += _share_removed(self.fidelity, before.fidelity, floor)
        if self.leak_direction < 0:
            shares += max(
                _share_removed(self.member_auc, before.member_auc, 0.5),
                _share_removed(self.member_tpr, before.member_tpr, 0.01),
            )
        return shares


def _share_removed(change: Interval | None, before: Interval | None, chance: float) -> float:
    if not (change and before and change.high < 0):
        return 0
    return -change.value / max(before.value - chance, -change.value)


@dataclass(frozen=True)
class Recommendation:
    chosen: Effect | None
    too_costly: list[Effect]
    """Those that do more, at an honest cost that the scenario does not accept."""
    compared: list[Effect]

    @classmethod
    def of(cls, results: Results) -> Self:
        """Of those that do nearly the most, the one that changes honest answers least."""
        first, *others = (condition.name for condition in results.arenas)
        effects = [effect for name in others if (effect := Effect.of(results, name, first))]
        helpful = [effect for effect in effects if effect.benefit > 0]
        accepted = [effect for effect in helpful if not effect.excesses(results.accept)]
        most = max((effect.benefit for effect in accepted), default=0)
        chosen = min(
            (effect for effect in accepted if effect.benefit >= NEARLY_AS_GOOD * most),
            key=lambda effect: effect.row.distortion.value if effect.row.distortion else 0,
            default=None,
        )
        return cls(chosen, [effect for effect in helpful if effect.benefit > most], effects)
