"""The decision table: each defence against the attacker that does best against it."""

from collections.abc import Sequence
from math import hypot
from statistics import fmean

from mexmi_lab.scoring.intervals import Interval, over_seeds, proportion
from mexmi_lab.scoring.results import (
    Condition,
    Decision,
    LabelControl,
    Reached,
    Rung,
    RunResult,
)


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
    cost = runs[0].honest
    leak = condition.audit.targets[0].findings if condition.audit else None
    controls = controls_for(condition, runs[0].attacker)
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
        member_auc=leak and leak.held_out.auc,
        member_tpr=leak and leak.held_out.tpr_at_1_percent,
        honest_accuracy=cost and cost.accuracy,
        accuracy_change=cost and cost.accuracy_change,
        calibration_error=cost and cost.calibration_error,
        distortion=cost and cost.distortion.within(0, 2),
        false_alarms=cost and proportion(cost.flagged, cost.clients),
        latency_ms=cost and cost.latency_ms,
        commonest_class=None
        if (share := runs[0].commonest_class) is None
        else Interval.around(share),
        on_errors=_shares([run.on_errors for run in runs]),
        true_label_fidelity=_shares([control.fidelity for control in controls]),
        true_label_on_errors=_shares([control.on_errors for control in controls]),
    )


def controls_for(condition: Condition, attacker: str) -> list[LabelControl]:
    """That attacker's own, or else those of the first attacker that has any."""
    names = [control.attacker for control in condition.controls]
    name = attacker if attacker in names else next(iter(names), None)
    return [control for control in condition.controls if control.attacker == name]


def _shares(figures: Sequence[Interval | None]) -> Interval | None:
    measured = [figure for figure in figures if figure]
    return over_seeds(measured).within(0, 1) if measured else None


def _change(runs: list[RunResult], before: list[RunResult]) -> Interval | None:
    earlier = {run.seed: run.fidelity for run in before}
    pairs = [(run.fidelity, earlier[run.seed]) for run in runs if run.seed in earlier]
    # This overstates the rows' sampling error somewhat, since both copies meet the same rows.
    changes = [
        Interval.around(new.value - old.value, hypot(new.margin, old.margin)) for new, old in pairs
    ]
    return over_seeds(changes).within(-1, 1) if changes else None


def _cheapest(condition: Condition, target: float) -> Reached | None:
    """Searched attackers come first, because only their costs compare from row to row."""
    ways, key_price = [], condition.keys.price if condition.keys else 0
    for runs in contenders(condition):
        if rungs := [rung for run in runs if (rung := _first_to_reach(run, target))]:
            money = [r.queries * condition.price / 1000 + r.keys * key_price for r in rungs]
            way = Reached(
                attacker=runs[0].attacker,
                seeds=len(rungs),
                queries=_span([rung.queries for rung in rungs]),
                money=_span(money),
                seconds=_span([rung.seconds for rung in rungs]),
            )
            order = (
                len(runs) - len(rungs),
                runs[0].rungs is None,
                way.money.value,
                way.queries.value,
            )
            ways.append((order, way))
    return min(ways, key=lambda pair: pair[0])[1] if ways else None


def _first_to_reach(run: RunResult, target: float) -> Rung | None:
    """A round's quick copy counts only if no copy made with full effort gets there."""
    keys = run.keys or 1
    whole = Rung(
        queries=run.journal_queries, keys=keys, seconds=run.seconds, fidelity=run.fidelity.value
    )
    rounds = [
        Rung(queries=p.queries, keys=keys, seconds=p.seconds, fidelity=p.fidelity)
        for p in run.curve
    ]
    return next((r for r in (*(run.rungs or [whole]), *rounds) if r.fidelity >= target), None)


def _span(values: Sequence[float]) -> Interval:
    return Interval(value=fmean(values), low=min(values), high=max(values))
