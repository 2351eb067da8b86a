"""The decision table: each defence against the attacker that does best against it."""

from collections.abc import Sequence
from math import hypot
from statistics import fmean

from mexmi_lab.scoring.intervals import Interval, over_seeds, proportion
from mexmi_lab.scoring.results import Condition, Decision, HonestCost, Reached, RunResult


def decide(conditions: Sequence[Condition], target_fidelity: float) -> list[Decision]:
    played = [condition for condition in conditions if condition.runs]
    return [_row(condition, played[0], target_fidelity) for condition in played]


def contenders(condition: Condition) -> list[list[RunResult]]:
    """Each attacker's runs, best first. One that was told the members is no real attacker."""
    groups = list(condition.by_attacker().values())
    real = [runs for runs in groups if not runs[0].settings["ideal"]] or groups
    return sorted(real, key=lambda runs: -fmean(run.fidelity.value for run in runs))


def _row(condition: Condition, first: Condition, target: float) -> Decision:
    runs = contenders(condition)[0]
    alarms = [run.first_alarm for run in runs if run.first_alarm]
    costs = [run.honest for run in runs if run.honest]
    leak = condition.audit.targets[0].findings if condition.audit else None
    clients = sum(cost.clients for cost in costs)
    return Decision(
        arena=condition.name,
        attacker=runs[0].attacker,
        seeds=len(runs),
        fidelity=over_seeds([run.fidelity for run in runs]).within(0, 1),
        change=None if condition is first else _change(runs, contenders(first)[0]),
        reached=_cheapest(condition, target),
        alarmed_seeds=len(alarms),
        flagged_as_group=all(run.flagged_as_group for run in runs),
        alarm_queries=_span([alarm.queries for alarm in alarms]) if alarms else None,
        alarm_fidelity=over_seeds([a.fidelity for a in alarms]).within(0, 1) if alarms else None,
        member_auc=leak and leak.held_out_auc,
        member_tpr=leak and leak.held_out.tpr_at_1_percent,
        honest_accuracy=_honest(costs, "accuracy", 0, 1),
        accuracy_change=_honest(costs, "accuracy_change", -1, 1),
        calibration_error=_honest(costs, "calibration_error", 0, 1),
        distortion=_honest(costs, "distortion", 0, 2),
        false_alarms=proportion(sum(cost.flagged for cost in costs), clients) if clients else None,
        latency_ms=_span([cost.latency_ms.value for cost in costs])
        if len(costs) > 1
        else _honest(costs, "latency_ms", 0, 1e9),
    )


def _change(runs: list[RunResult], before: list[RunResult]) -> Interval | None:
    earlier = {run.seed: run.fidelity for run in before}
    pairs = [(run.fidelity, earlier[run.seed]) for run in runs if run.seed in earlier]
    # This overstates the rows' sampling error somewhat, since both copies meet the same rows.
    changes = [
        Interval.around(new.value - old.value, hypot(new.margin, old.margin)) for new, old in pairs
    ]
    return over_seeds(changes).within(-1, 1) if changes else None


def _cheapest(condition: Condition, target: float) -> Reached | None:
    ways = []
    for runs in contenders(condition):
        if costs := [cost for run in runs if (cost := _cost_to_reach(run, target))]:
            queries, seconds = zip(*costs, strict=True)
            way = Reached(
                attacker=runs[0].attacker,
                seeds=len(costs),
                queries=_span(queries),
                money=_span([count * condition.price / 1000 for count in queries]),
                seconds=_span(seconds),
            )
            ways.append((len(runs) - len(costs), way.queries.value, way))
    return min(ways, key=lambda way: way[:2])[2] if ways else None


def _cost_to_reach(run: RunResult, target: float) -> tuple[int, float] | None:
    points = [(point.queries, point.seconds, point.fidelity) for point in run.curve]
    points.append((run.journal_queries, run.seconds, run.fidelity.value))
    return next(((queries, seconds) for queries, seconds, found in points if found >= target), None)


def _span(values: Sequence[float]) -> Interval:
    return Interval(value=fmean(values), low=min(values), high=max(values))


def _honest(costs: list[HonestCost], name: str, low: float, high: float) -> Interval | None:
    return over_seeds([getattr(cost, name) for cost in costs]).within(low, high) if costs else None
