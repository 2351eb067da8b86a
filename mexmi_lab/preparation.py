"""Turn a scenario into three folders, one for each party."""

from pathlib import Path

import numpy as np

from mexmi_lab.scenario import Scenario, Setup
from mexmi_lab.splitting import Parts, split
from mexmi_lab.truth import Origin, Truth, TruthRecord
from shared import hardware
from shared.answers import Indices
from shared.bundle import Bundle, BundleRecord
from shared.checkpoints import save_bundle
from shared.config import differences
from shared.datasets import Dataset, load_dataset, load_foreign
from shared.errors import InputError
from shared.files import sole_use, write_bytes
from shared.modalities import Inputs
from shared.networks import default_network
from shared.pool import Pool, PoolRecord
from shared.randomness import stream
from shared.task import Task
from shared.training import Examples, fit
from victim_service.detectors.calibration import calibrate

VICTIM, POOL, TRUTH = "victim", "pool", "truth"

_UNFINISHED = ".unfinished"


def prepare(scenario: Scenario, folder: Path, data: Path | None = None) -> TruthRecord:
    """Write `victim/`, `pool/` and `truth/`, or reuse them if the same setup made them."""
    setup = scenario.setup
    with sole_use(folder):
        if _is_prepared(setup, folder):
            return TruthRecord.read(folder / TRUTH)
        dataset = load_dataset(setup.data.source, data, setup.data.kind)
        task = dataset.task
        if setup.data.mirror:
            task = task.replace(inputs=task.inputs.replace(mirror=True))
        parts = split(dataset, setup)
        pool, origins, pool_labels = _mix_pool(dataset, task, parts, setup, data)

        write_bytes(folder / TRUTH / _UNFINISHED, b"")
        victim = _train_victim(dataset, task, parts.victim, setup, folder / VICTIM)
        if len(parts.calibration):
            calibrate(victim, dataset.inputs[parts.calibration], setup.seed)
        pool.write(folder / POOL)

        def accuracy(rows: Indices) -> float:
            predicted = victim.probabilities(dataset.inputs[rows]).argmax(axis=1)
            return float((predicted == dataset.labels[rows]).mean())

        def labelled(rows: Indices) -> tuple[Inputs, Indices]:
            return dataset.inputs[rows], dataset.labels[rows]

        record = TruthRecord(
            scenario=scenario.name,
            setup=setup,
            task=task,
            model_digest=victim.record.model_digest,
            pool_digest=pool.digest,
            train_accuracy=accuracy(parts.victim),
            test_accuracy=accuracy(parts.test),
            hardware=hardware.describe(),
        )
        splits = (*labelled(parts.test), *labelled(parts.victim), *labelled(parts.honest))
        Truth(record, *splits, origins, pool_labels).write(folder / TRUTH)
        (folder / TRUTH / _UNFINISHED).unlink()
        return record


def _is_prepared(setup: Setup, folder: Path) -> bool:
    """Refuse a folder that holds anything which preparing would overwrite."""
    others = [BundleRecord.exists(folder / VICTIM), PoolRecord.exists(folder / POOL)]
    if TruthRecord.exists(folder / TRUTH):
        earlier = TruthRecord.read(folder / TRUTH).setup
        if changes := differences(earlier.model_dump(), setup.model_dump()):
            raise InputError(
                f"{folder} was prepared differently ({'; '.join(changes)}); use another --out."
            )
        return all(others)
    if any(others) and not (folder / TRUTH / _UNFINISHED).exists():
        raise InputError(f"{folder} already holds another victim or pool; use another --out.")
    return False


def _train_victim(
    dataset: Dataset, task: Task, rows: Indices, setup: Setup, folder: Path
) -> Bundle:
    rng = stream(setup.seed, "victim")
    architecture = setup.victim.network or default_network(task.inputs)
    examples = Examples.labelled(dataset.inputs[rows], dataset.labels[rows], len(task.classes))
    network = architecture.build(task, rng)
    fit(network, examples, task.inputs, setup.victim.recipe, rng, "Training the victim")
    save_bundle(folder, task, architecture, network)
    return Bundle(folder, hardware.describe().threads)


def _mix_pool(
    dataset: Dataset, task: Task, parts: Parts, setup: Setup, data: Path | None
) -> tuple[Pool, Indices, Indices]:
    """The shuffled pool, with each row's origin and true label."""
    mix = setup.pool
    own = np.concatenate([parts.victim[: mix.members], parts.non_members])
    inputs = np.concatenate([dataset.inputs[own], _foreign_inputs(dataset, setup, data)])
    origins = np.repeat(list(Origin), mix.counts)
    labels = np.concatenate([dataset.labels[own], np.full(mix.foreign, -1)])
    order = stream(setup.seed, "pool").permutation(len(inputs))
    return Pool.of(task, inputs[order]), origins[order], labels[order]


def _foreign_inputs(dataset: Dataset, setup: Setup, data: Path | None) -> Inputs:
    wanted, spec = setup.pool.foreign, dataset.task.inputs
    if not (wanted and setup.data.foreign):
        return dataset.inputs[:0]
    # A few spare rows make up for repeats, and for any that the victim's data also holds.
    spare = wanted + wanted // 10 + 10
    inputs = load_foreign(setup.data.foreign, data, spec, spare, stream(setup.seed, "foreign"))
    names, firsts = np.unique(spec.fingerprints(inputs), return_index=True)
    distinct = np.sort(firsts[~np.isin(names, spec.fingerprints(dataset.inputs))])
    if len(distinct) < wanted:
        raise InputError(
            f"pool.foreign asks for {wanted} rows, but {setup.data.foreign} gives only "
            f"{len(distinct)} distinct ones."
        )
    return inputs[distinct[:wanted]]
