"""A scenario from start to report: prepare its victims, run its cells, decide."""

import shutil
from collections.abc import Iterator, Sequence
from functools import partial
from importlib.metadata import version
from pathlib import Path

import torch

from mexmi_lab.evaluation.cells import AttackCell, Cell, ControlCell
from mexmi_lab.evaluation.planning import PlannedCell, plan
from mexmi_lab.preparation.folders import MODELS, POOL, TRUTH, VICTIM, prepare_cached
from mexmi_lab.preparation.truth import TruthRecord
from mexmi_lab.processes.jobs import CpuBudget, attempt, run_all, warm_up
from mexmi_lab.report import write_report
from mexmi_lab.scenario.schema import Defence, Scenario
from mexmi_lab.scoring.audit_results import Audit
from mexmi_lab.scoring.decisions import decide
from mexmi_lab.scoring.gate import judge
from mexmi_lab.scoring.results import (
    SKIPPED,
    Condition,
    DirectResult,
    HonestCost,
    LabelControl,
    Missing,
    Results,
    RunResult,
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
        files = [
            out / "cells" / "{}/{}.json".format(*e.cell.keys(records[e.victim]))
            for e in planned_cells
        ]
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
        measured = [f for f, e in zip(files, planned_cells, strict=True) if e.defence]
        if not any(file.exists() for file in measured):
            raise next(iter(failures.values()))
        conditions = _conditions(
            scenario, list(zip(planned_cells, files, strict=True)), records, failures
        )
        decisions = decide(conditions, scenario.target_fidelity)
        results = Results(
            version=version("mexmi-lab"),
            provenance=provenance(),
            scenario=scenario.name,
            settings=scenario.shareable(),
            target_fidelity=scenario.target_fidelity,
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


def _conditions(
    scenario: Scenario,
    cells: list[tuple[PlannedCell, Path]],
    records: dict[str, TruthRecord],
    failures: dict[Path, MexmiError],
) -> list[Condition]:
    conditions = []
    for victim, record in records.items():
        for name, defence in scenario.all_defences().items():
            own = [
                (e.cell, f) for e, f in cells if e.victim == victim and e.defence in (None, name)
            ]
            found = [_result(cell, file) for cell, file in own if file.exists()]
            cost = next((each for each in found if isinstance(each, HonestCost)), None)
            named = [(victim, scenario.victims), (name, scenario.defences)]
            parts = [part for part, alternatives in named if alternatives]
            conditions.append(
                Condition(
                    name=" / ".join(parts) or name,
                    victim=victim,
                    defence=name,
                    description=_describe(defence, record),
                    price=defence.price,
                    keys=None if record.setup.victim.url else scenario.keys,
                    controls=tuple(each for each in found if isinstance(each, LabelControl)),
                    prepared=record.shareable(),
                    runs=[r.replace(honest=cost) for r in found if isinstance(r, RunResult)],
                    audit=next((each for each in found if isinstance(each, Audit)), None),
                    ml_leaks=next((each for each in found if isinstance(each, DirectResult)), None),
                    missing=tuple(
                        Missing(cell=cell.label, reason=str(failures.get(file, SKIPPED)))
                        for cell, file in own
                        if not file.exists()
                    ),
                )
            )
    return conditions


def _describe(defence: Defence, record: TruthRecord) -> str:
    if record.setup.victim.url:
        return "your own service"
    uncalibrated = defence.detectors and not record.setup.splits.calibration
    return defence.describe() + (
        "; no confidence detector, for want of calibration rows" if uncalibrated else ""
    )


def _result(cell: Cell, file: Path) -> StrictModel:
    result = cell.gives.model_validate_json(file.read_bytes())
    if isinstance(cell, AttackCell):  # Its name may have changed since.
        return result.replace(attacker=cell.attacker.name, cell=file.parent.name)
    if isinstance(cell, ControlCell):
        return result.replace(attacker=cell.attacker.name)
    return result


def link_parties(out: Path, prepared: Path) -> None:
    """Let `serve`, `attack` and `audit` find the first victim where `prepare` would put it."""
    links = [out / name for name in (VICTIM, POOL, TRUTH)]
    if all(link.is_symlink() or not link.exists() for link in links):
        for link in links:
            link.unlink(missing_ok=True)
            link.symlink_to((prepared / link.name).relative_to(out), target_is_directory=True)
