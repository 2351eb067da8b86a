"""From cells' files to the conditions that results hold."""

from collections.abc import Sequence
from pathlib import Path

from pydantic import ValidationError

from mexmi_lab.evaluation.cells import AttackCell, Cell, ControlCell
from mexmi_lab.evaluation.planning import PlannedCell
from mexmi_lab.preparation.truth import Truth, TruthRecord
from mexmi_lab.scenario.schema import Defence, Scenario
from mexmi_lab.scoring.audit_results import Audit
from mexmi_lab.scoring.false_alarms import beside_honest_keys
from mexmi_lab.scoring.results import (
    SKIPPED,
    Condition,
    DirectResult,
    HonestCost,
    HonestReplay,
    LabelControl,
    Missing,
    RunResult,
)
from mexmi_lab.scoring.row_flags import pack
from shared.config import StrictModel
from shared.errors import MexmiError
from shared.files import content_key
from shared.progress import notify


def discard_if_damaged(cell: Cell, file: Path) -> None:
    try:
        _result(cell, file)
    except ValidationError:
        notify(f"{file} is damaged, so that cell runs again.")
        file.unlink()


def conditions_of(
    scenario: Scenario,
    victim: str,
    truth: Truth,
    cells: Sequence[tuple[PlannedCell, Path]],
    failures: dict[Path, MexmiError],
) -> list[Condition]:
    conditions, record = [], truth.record
    for name, defence in scenario.all_defences().items():
        own = [(e.cell, f) for e, f in cells if e.victim == victim and e.defence in (None, name)]
        found = [_result(cell, file) for cell, file in own if file.exists()]
        cost = next((each for each in found if isinstance(each, HonestCost)), None)
        runs = [each.replace(honest=cost) for each in found if isinstance(each, RunResult)]
        false_alarms = None
        if replay := next((each for each in found if isinstance(each, HonestReplay)), None):
            runs, false_alarms = beside_honest_keys(runs, replay)
        named = [(victim, scenario.victims), (name, scenario.defences)]
        conditions.append(
            Condition(
                name=" / ".join(part for part, alternatives in named if alternatives) or name,
                victim=victim,
                defence=name,
                description=_describe(defence, record),
                api=_changes_in(defence),
                price=defence.price,
                keys=None if record.setup.victim.is_asked_directly else scenario.keys,
                controls=tuple(each for each in found if isinstance(each, LabelControl)),
                prepared=record.shareable(),
                test_digest=content_key(record.task.inputs.fingerprints(truth.test_inputs)),
                correct=pack(truth.test_says == truth.test_labels),
                runs=[run.replace(key_odds=()) for run in runs],
                false_alarms=false_alarms,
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


def _changes_in(defence: Defence) -> dict[str, object]:
    changes = defence.model_dump(mode="json", exclude_defaults=True)
    for field in changes.keys() & {"perturb", "detectors"}:
        pairs = zip(getattr(defence, field), changes[field], strict=True)
        changes[field] = [{"kind": part.kind} | settings for part, settings in pairs]
    return changes


def _describe(defence: Defence, record: TruthRecord) -> str:
    if record.setup.victim.is_asked_directly:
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
