"""A scenario from start to report: prepare its victims, run its cells, decide."""

import datetime
import os
import shutil
from collections.abc import Iterator, Sequence
from functools import partial
from importlib.metadata import version
from pathlib import Path

import torch

from mexmi_lab.evaluation.cells import Cell
from mexmi_lab.evaluation.collecting import conditions_of, discard_if_damaged
from mexmi_lab.evaluation.planning import plan
from mexmi_lab.preparation.folders import MODELS, OTHER_VICTIMS, POOL, TRUTH, VICTIM, prepare_cached
from mexmi_lab.preparation.truth import Truth, TruthRecord
from mexmi_lab.processes.jobs import CpuBudget, attempt, run_all, warm_up
from mexmi_lab.report import write_report
from mexmi_lab.scenario.schema import Scenario
from mexmi_lab.scoring.decisions import decide
from mexmi_lab.scoring.gate import judge
from mexmi_lab.scoring.results import (
    Results,
)
from shared.config import StrictModel
from shared.errors import MexmiError
from shared.files import open_to_append, sole_use, write_bytes
from shared.learning.encoder_cache import weights_digest
from shared.progress import notify
from shared.provenance import provenance

CellOutcome = StrictModel | MexmiError

CELL_LOG = "cell.log"
_CHECKPOINTS = ".checkpoints"


def evaluate(
    scenario: Scenario,
    out: Path,
    data: Path | None = None,
    only: Sequence[str] = (),
    cpus: CpuBudget = CpuBudget(),  # noqa: B008
    scheduler: str | None = None,
) -> Results:
    """Run again, it reuses every victim and cell whose content has not changed."""
    planned_cells = plan(scenario, only)
    for run in scenario.runs():  # A missing encoder stops the run before anything is spent.
        for name in run.settings.encoders_for(scenario.data.kind):
            weights_digest(name)
    jobs, threads = cpus.among(len(planned_cells))
    if jobs > 1:
        warm_up()
    with sole_use(out):
        prepared = {name: prepare_cached(s, out, data) for name, s in scenario.setups().items()}
        records = {name: TruthRecord.read(folder / TRUTH) for name, folder in prepared.items()}
        link_parties(out, next(iter(prepared.values())))
        for name in list(prepared)[1:]:
            link_parties(out / OTHER_VICTIMS / name, prepared[name])
        files = [
            out / "cells" / "{}/{}.json".format(*e.cell.keys(records[e.victim]))
            for e in planned_cells
        ]
        for file, planned in zip(files, planned_cells, strict=True):
            if file.exists():
                discard_if_damaged(planned.cell, file)
        due = {
            f: e for f, e in zip(files, planned_cells, strict=True) if e.chosen and not f.exists()
        }
        failures: dict[Path, MexmiError] = {}
        for file, planned in list(due.items()):
            supply = partial(
                planned.cell.supply, prepared[planned.victim], out / MODELS, data, cpus
            )
            if failure := attempt(supply, torch.get_num_threads()):
                failures[file] = _logged(failure, file.parent)
                del due[file]
        work = [
            (planned.cell, prepared[planned.victim], file.parent) for file, planned in due.items()
        ]
        for index, outcome in _run(work, jobs, threads, scheduler, out / _CHECKPOINTS):
            if isinstance(outcome, MexmiError):
                failures[list(due)[index]] = _logged(outcome, list(due)[index].parent)
            else:
                write_bytes(list(due)[index], outcome.model_dump_json().encode())
        if not failures:
            shutil.rmtree(out / _CHECKPOINTS, ignore_errors=True)
        cells = list(zip(planned_cells, files, strict=True))
        if not any(file.exists() for planned, file in cells if planned.cell.queries != 0):
            raise next(iter(failures.values()))
        conditions = [
            condition
            for victim, folder in prepared.items()
            for condition in conditions_of(
                scenario, victim, Truth.read(folder / TRUTH), cells, failures
            )
        ]
        decisions = decide(conditions, scenario.target_fidelity)
        results = Results(
            version=version("mexmi-lab"),
            provenance=provenance(),
            scenario=scenario.name,
            settings=scenario.shareable(),
            target_fidelity=scenario.target_fidelity,
            date=datetime.date.today(),
            currency=scenario.currency,
            accept=scenario.accepted,
            arenas=conditions,
            decisions=decisions,
            gate=judge(scenario.gate, conditions, decisions) if scenario.gate else None,
        )
        write_report(results, out)
    return results


def _run(
    work: list[tuple[Cell, Path, Path]],
    jobs: int,
    threads: int,
    scheduler: str | None,
    checkpoints: Path,
) -> Iterator[tuple[int, CellOutcome]]:
    if scheduler and work:
        from mexmi_lab.evaluation.cluster import run_on_cluster

        return run_on_cluster(scheduler, work)
    tasks = [partial(cell.run, prepared, folder, checkpoints) for cell, prepared, folder in work]
    return run_all(tasks, min(jobs, len(tasks)), threads, "Running the cells")


def _logged(failure: MexmiError, cell: Path) -> MexmiError:
    with open_to_append(cell / CELL_LOG) as log:
        log.write("\n".join([*getattr(failure, "__notes__", ()), f"{failure}\n"]).encode())
    notify(f"A cell failed; see {cell / CELL_LOG}.")
    return failure


def link_parties(out: Path, prepared: Path) -> None:
    """Let `serve`, `attack` and `audit` find a victim where `prepare` would put it."""
    links = [out / name for name in (VICTIM, POOL, TRUTH)]
    if all(link.is_symlink() or not link.exists() for link in links):
        for link in links:
            link.parent.mkdir(parents=True, exist_ok=True)
            link.unlink(missing_ok=True)
            link.symlink_to(os.path.relpath(prepared / link.name, out), target_is_directory=True)
