"""Which cells a scenario needs."""

from collections.abc import Sequence
from dataclasses import dataclass

from mexmi_lab.evaluation.cells import (
    AttackCell,
    AuditCell,
    Cell,
    ControlCell,
    HonestCell,
    MlLeaksCell,
    ReplayCell,
)
from mexmi_lab.scenario.schema import Attacker, Defence, Scenario
from victim_service.settings import UNJUDGED_ROWS


@dataclass(frozen=True)
class PlannedCell:
    victim: str
    defence: str | None
    """None for a cell that asks no service, and that all defences share."""
    cell: Cell
    chosen: bool = True


def plan(scenario: Scenario, only: Sequence[str] = ()) -> list[PlannedCell]:
    planned, runs, chosen = [], scenario.runs(), scenario.runs(only)
    portfolios = [run for run in runs if run.settings.distil and not run.settings.ideal]
    for victim, setup in scenario.setups().items():
        planned += [
            PlannedCell(victim, None, ControlCell(setup, Defence(), run), run in chosen)
            for run in _controlled(portfolios, runs)
            if scenario.label_control
        ]
        for name, defence in scenario.all_defences().items():
            cells: list[tuple[Cell, bool]] = []
            for run in runs:
                # The price is searched for with the strongest attackers, since each try costs time.
                target = scenario.target_fidelity if run in (portfolios or runs) else None
                cell = AttackCell(setup, defence, _adapted(run, defence), target)
                cells.append((cell, run in chosen))
            if not setup.victim.is_asked_directly:
                clients = scenario.honest.replace(replayed=None)
                cells.append((HonestCell(setup, defence, clients), True))
            if defence.detectors and not setup.victim.is_asked_directly:
                many = scenario.honest.replace(clients=1, replayed=scenario.replayed_clients)
                cells.append((ReplayCell(setup, Defence(detectors=defence.detectors), many), True))
            if audit := scenario.audit_settings:
                cells.append((AuditCell(setup, defence.answers_only, audit), True))
            if scenario.ml_leaks:
                cells.append((MlLeaksCell(setup, defence.answers_only), True))
            planned += [PlannedCell(victim, name, *each) for each in cells]
    return planned


def _adapted(run: Attacker, defence: Defence) -> Attacker:
    """A larger request would be withheld whole if it tripped an alarm."""
    if defence.enforcement == "alert" or run.settings.batch_rows:
        return run
    return run.replace(settings=run.settings.replace(batch_rows=UNJUDGED_ROWS))


def _controlled(portfolios: list[Attacker], runs: list[Attacker]) -> list[Attacker]:
    """The portfolios, or else the first real attacker, if they hold rows that have true labels."""
    real = [run for run in runs if not run.settings.ideal]
    names = [run.name.partition("@")[0] for run in real]  # Each budget has a name of its own.
    leading = portfolios or [run for run, name in zip(real, names, strict=True) if name == names[0]]
    return [run for run in leading if run.pool.members + run.pool.non_members]
