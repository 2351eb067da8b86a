"""The decision table: each defence against the attacker that does best against it."""

from collections.abc import Sequence

from mexmi_lab.scoring.best_copy import BestCopy, contenders
from mexmi_lab.scoring.intervals import Interval, mean_of, over_seeds, proportion, span, total
from mexmi_lab.scoring.results import Condition, Decision, LabelControl, Reached, Rung, RunResult
from mexmi_lab.scoring.row_flags import unpack


def decide(conditions: Sequence[Condition], target_fidelity: float) -> list[Decision]:
    return [_row(each, conditions, target_fidelity) for each in conditions if each.runs]


def baseline_of(condition: Condition, conditions: Sequence[Condition]) -> Condition | None:
    """A defence's is its victim's first defence, and that one's is the first victim's."""
    first = next(each for each in conditions if each.victim == condition.victim)
    if first is not condition:
        return first
    return None if condition is conditions[0] else conditions[0]


def _row(condition: Condition, conditions: Sequence[Condition], target: float) -> Decision:
    best, baseline = BestCopy.of(condition), baseline_of(condition, conditions)
    runs, change = best.runs, None
    if baseline and not (condition.missing or baseline.missing):
        change = best.change_from(BestCopy.of(baseline))
    alarms = [run.first_alarm for run in runs if run.first_alarm]
    cost = runs[0].honest
    leak = condition.audit.targets[0].findings if condition.audit else None
    controls = controls_for(condition, runs[0].attacker)
    return Decision(
        arena=condition.name,
        attacker=runs[0].attacker,
        tied_with=best.tied_with,
        baseline=baseline and baseline.name,
        incomplete=bool(condition.missing),
        seeds=len(runs),
        traced_seeds=sum(run.traced != "not traced" for run in runs) if runs[0].traced else None,
        fidelity=best.fidelity,
        change=change,
        reached=_cheapest(condition, target),
        alarmed_seeds=len(alarms),
        flagged_as_group=all(run.flagged_as_group for run in runs),
        alarm_queries=span([alarm.queries for alarm in alarms]) if alarms else None,
        alarm_fidelity=_shares([alarm.fidelity for alarm in alarms]),
        member_auc=leak and leak.held_out.auc,
        member_tpr=leak and leak.held_out.tpr_at_1_percent,
        honest_accuracy=cost and cost.accuracy,
        accuracy_change=_accuracy_change(condition, conditions[0]),
        calibration_error=cost and cost.calibration_error,
        distortion=cost and cost.distortion.within(0, 2),
        false_alarms=_false_alarms(condition),
        latency_ms=cost and cost.latency_ms,
        commonest_class=None
        if (share := runs[0].commonest_class) is None
        else Interval.around(share),
        on_errors=_shares([run.on_errors for run in runs]),
        true_label_fidelity=_shares([control.fidelity for control in controls]),
        true_label_on_errors=_shares([control.on_errors for control in controls]),
    )


def _accuracy_change(condition: Condition, first: Condition) -> Interval | None:
    """From the first victim undefended: what the defence costs, and what the other model does."""
    cost = condition.runs[0].honest
    if condition.victim == first.victim:
        return cost.accuracy_change if cost else None
    if not (condition.correct and first.correct and condition.test_digest == first.test_digest):
        return None
    rows = condition.prepared.test_rows
    of_model = mean_of(unpack(condition.correct, rows) - unpack(first.correct, rows))
    return total(of_model, cost.accuracy_change) if cost else of_model


def _false_alarms(condition: Condition) -> Interval | None:
    if replayed := condition.false_alarms:
        return proportion(replayed.flagged + replayed.caught, replayed.clients)
    if not (cost := condition.runs[0].honest):
        return None
    return proportion(cost.flagged, cost.clients) if cost.evidence else Interval.around(0)


def controls_for(condition: Condition, attacker: str) -> list[LabelControl]:
    """That attacker's own, or else those of the first attacker that has any."""
    names = [control.attacker for control in condition.controls]
    name = attacker if attacker in names else next(iter(names), None)
    return [control for control in condition.controls if control.attacker == name]


def _shares(figures: Sequence[Interval | None]) -> Interval | None:
    measured = [figure for figure in figures if figure]
    return over_seeds(measured).within(0, 1) if measured else None


def _cheapest(condition: Condition, target: float) -> Reached | None:
    """Searched attackers come first, because only their costs compare from row to row."""
    ways, key_price = [], condition.keys.price if condition.keys else 0
    for runs in contenders(condition):
        if rungs := [rung for run in runs if (rung := _first_to_reach(run, target))]:
            money = [r.queries * condition.price / 1000 + r.keys * key_price for r in rungs]
            way = Reached(
                attacker=runs[0].attacker,
                seeds=len(rungs),
                queries=span([rung.queries for rung in rungs]),
                money=span(money),
                seconds=span([rung.seconds for rung in rungs]),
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
