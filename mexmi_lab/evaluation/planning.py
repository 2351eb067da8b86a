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

SAFE_SHARE = 25
"""A key that sends no more than this gains nothing from sending it at once."""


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
        ]
        for name, defence in scenario.all_defences().items():
            cells: list[tuple[Cell, bool]] = []
            for run in runs:
                # The price is searched for with the strongest attackers, since each try costs time.
                target = scenario.target_fidelity if run in (portfolios or runs) else None
                variants = [run, *_adaptations(run, defence)] if run in portfolios else [run]
                cells += [
                    (AttackCell(setup, defence, each, target), run in chosen) for each in variants
                ]
            if not setup.victim.url:
                clients = scenario.honest.replace(replayed=None)
                cells.append((HonestCell(setup, defence, clients), True))
            if defence.detectors and not setup.victim.url:
                many = scenario.honest.replace(clients=1, replayed=scenario.replayed_clients)
                cells.append((ReplayCell(setup, Defence(detectors=defence.detectors), many), True))
            if audit := scenario.audit_settings:
                cells.append((AuditCell(setup, defence.answers_only, audit), True))
            if scenario.ml_leaks:
                cells.append((MlLeaksCell(setup, defence.answers_only), True))
            planned += [PlannedCell(victim, name, *each) for each in cells]
    return planned


def _adaptations(run: Attacker, defence: Defence) -> list[Attacker]:
    """The request that trips an alarm is still answered, so each key may as well send one."""
    budget = run.settings.budget
    if defence.enforcement == "alert" or budget <= SAFE_SHARE * run.keys:
        return []
    at_once = run.settings.replace(initial=budget, largest_batches=True)
    return [run.replace(name=f"{run.name} at once", settings=at_once)]


def _controlled(portfolios: list[Attacker], runs: list[Attacker]) -> list[Attacker]:
    """The portfolios, or else the first real attacker, if they hold rows that have true labels."""
    real = [run for run in runs if not run.settings.ideal]
    names = [run.name.partition("@")[0] for run in real]  # Each budget has a name of its own.
    leading = portfolios or [run for run, name in zip(real, names, strict=True) if name == names[0]]
    return [run for run in leading if run.pool.members + run.pool.non_members]
