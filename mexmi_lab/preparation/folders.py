"""Turn a setup into three folders, one for each party."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from mexmi_lab.preparation import endpoint, loading, preflight
from mexmi_lab.preparation.records import write_records
from mexmi_lab.preparation.splitting import Parts, split
from mexmi_lab.preparation.truth import Origin, Truth, TruthRecord
from mexmi_lab.scenario.setup import Setup
from shared.config import differences
from shared.datasets import Dataset
from shared.datasets.pool import Pool, PoolRecord
from shared.errors import InputError
from shared.files import content_key, sole_use, write_bytes
from shared.learning import hardware
from shared.learning.encoder_cache import ENCODERS, EncoderCache, weights_digest
from shared.learning.heads import Head
from shared.learning.learner import Examples
from shared.learning.training_job import TrainingJob
from shared.modalities import Inputs
from shared.modalities.task import Task
from shared.models.bundle import Bundle, BundleRecord, copy_bundle
from shared.progress import notify, track
from shared.protocols.answers import Indices
from shared.provenance import lab_digest
from shared.randomness import stream
from victim_service.detectors.calibration import calibrate

VICTIM, POOL, TRUTH = "victim", "pool", "truth"
MODELS = "cache/models"
OTHER_VICTIMS = "victims"

_UNFINISHED = ".unfinished"
_ACCURACY_ROWS = 10_000
_HONEST_ROWS = 50_000
"""No more are kept, unless an audit needs them to match the members."""


def prepare_cached(setup: Setup, out: Path, data: Path | None = None) -> Path:
    """Return a folder under `out` that is named by the setup, its data and the code."""
    digest = loading.data_digest(setup, data)
    folder = out / "cache/prepared" / content_key(setup, digest, lab_digest(), _weights(setup))
    prepare(setup, folder, data, out / MODELS, digest)
    return folder


def prepare(
    setup: Setup,
    folder: Path,
    data: Path | None = None,
    models: Path | None = None,
    digest: str | None = None,
) -> TruthRecord:
    """Write `victim/`, `pool/` and `truth/`, or reuse them if the same setup and data made them."""
    models, victim = models or folder / MODELS, setup.victim
    with sole_use(folder):
        digest = digest or loading.data_digest(setup, data)
        if _is_prepared(setup, digest, folder):
            # Ledgers and attacks may rest on this victim, so it is kept whatever code made it.
            if (earlier := TruthRecord.read(folder / TRUTH)).code != lab_digest():
                notify(f"Other code prepared {folder}; to train anew, use another --out.")
            return _asked_again(folder, setup, models) if victim.url else earlier
        given = BundleRecord.read(victim.bundle).task if victim.bundle else None
        service = endpoint.model_card(victim.url, victim.wire) if victim.url else None
        dataset = loading.load(setup.data, data, given, service)
        task = dataset.task.replace(wire=victim.wire)
        if setup.data.mirror:
            task = task.replace(inputs=task.inputs.replace(mirror=True))
        parts = split(dataset, setup)
        pool, origins = _mix_pool(dataset, task, parts, setup, data)

        def labelled(rows: Indices) -> tuple[Inputs, Indices]:
            return dataset.inputs[rows], dataset.labels[rows]

        write_bytes(folder / TRUTH / _UNFINISHED, b"")
        tests, test_labels = labelled(parts.test)
        model, train_accuracy, generation = None, None, 0
        if victim.url:
            calibration = dataset.inputs[parts.calibration]
            says, generation = _ask_service(setup, task, tests, test_labels, folder, models)
            if len(calibration):
                calibrate(
                    Bundle(folder / VICTIM),
                    calibration,
                    dataset.labels[parts.calibration],
                    setup.seed,
                )
        else:
            model = _place_victim(dataset, task, parts, setup, folder / VICTIM, models)
            says = model.probabilities(tests).argmax(axis=1)
            if len(own := parts.victim[:_ACCURACY_ROWS]):
                seen, seen_labels = labelled(own)
                train_accuracy = float(
                    (model.probabilities(seen).argmax(axis=1) == seen_labels).mean()
                )
        pool.write(folder / POOL)

        names = dataset.fingerprints
        rows = [parts.test, parts.victim, parts.honest, parts.non_members, parts.calibration]
        record = TruthRecord(
            setup=setup,
            data_digest=digest,
            task=task,
            model_digest=model and model.record.model_digest,
            pool_digest=pool.digest,
            digest=content_key(
                model.record if model else content_key(victim.url, victim.wire),
                *(names[r] for r in rows),
                dataset.labels,
            ),
            trained_on=len(parts.victim),
            on_both_sides=parts.on_both_sides,
            test_rows=len(says),
            referee_queries=len(says) + len(parts.calibration) if victim.url else 0,
            train_accuracy=train_accuracy,
            test_accuracy=float((says == test_labels).mean()),
            privacy=model and model.record.privacy,
            hardware=hardware.describe(),
            code=lab_digest(),
            generation=generation,
        )
        spare = labelled(np.concatenate([parts.non_members, parts.calibration]))
        honest = parts.honest[: max(len(parts.victim), _HONEST_ROWS)]
        splits = (*labelled(parts.victim), *labelled(honest), *spare)
        described = [parts.victim, honest, parts.non_members, parts.calibration, parts.test]
        write_records(dataset, np.concatenate(described), setup.data, folder / TRUTH)
        Truth(record, tests, test_labels, says, *splits, origins).write(folder / TRUTH)
        (folder / TRUTH / _UNFINISHED).unlink()
        return record


def _ask_service(
    setup: Setup, task: Task, tests: Inputs, labels: Indices, folder: Path, models: Path
) -> tuple[Indices, int]:
    """Its labels for the test rows, and how many times it has changed."""
    url, checked = str(setup.victim.url), setup.victim.preflight
    answers, generation = endpoint.answers_from(url, task, tests, labels, checked, models)
    name = content_key(url, Pool.of(task, tests).digest, labels, generation)
    paid = models / f"{name}.sqlite"
    endpoint.place_upstream(url, task, tests, answers, paid, folder / VICTIM)
    return answers.labels[:, 0].astype(np.int64), generation


def _asked_again(folder: Path, setup: Setup, models: Path) -> TruthRecord:
    truth = Truth.read(folder / TRUTH)
    task, had_gateway = truth.record.task, BundleRecord.exists(folder / VICTIM)
    says, generation = _ask_service(
        setup, task, truth.test_inputs, truth.test_labels, folder, models
    )
    if (rows := setup.splits.calibration) and not (
        had_gateway and generation == truth.record.generation
    ):
        calibrate(
            Bundle(folder / VICTIM),
            truth.spare_inputs[-rows:],
            truth.spare_labels[-rows:],
            setup.seed,
        )
    accuracy = float((says == truth.test_labels).mean())
    record = truth.record.replace(generation=generation, test_accuracy=accuracy)
    if record != truth.record:
        replace(truth, record=record, test_says=says).write(folder / TRUTH)
    return record


def _weights(setup: Setup) -> str | None:
    if isinstance(network := setup.victim.network, Head):
        return weights_digest(network.encoder_for(setup.data.kind))
    return network.weights_digest() if network else None


def _is_prepared(setup: Setup, digest: str, folder: Path) -> bool:
    """Refuse a folder that holds anything which preparing would overwrite."""
    has_victim, has_pool = BundleRecord.exists(folder / VICTIM), PoolRecord.exists(folder / POOL)
    if TruthRecord.exists(folder / TRUTH):
        earlier = TruthRecord.read(folder / TRUTH)
        changes = differences(earlier.setup.model_dump(), setup.model_dump())
        if not changes and digest != earlier.data_digest:
            changes = ["the data or model has changed"]
        if changes:
            raise InputError(
                f"{folder} was prepared differently ({'; '.join(changes)}); use another --out."
            )
        return has_pool and (has_victim or bool(setup.victim.url))
    if (has_victim or has_pool) and not (folder / TRUTH / _UNFINISHED).exists():
        raise InputError(f"{folder} already holds another victim or pool; use another --out.")
    return False


def _place_victim(
    dataset: Dataset, task: Task, parts: Parts, setup: Setup, folder: Path, models: Path
) -> Bundle:
    victim, threads = setup.victim, hardware.describe().threads
    if not (source := victim.bundle) or not victim.is_given:
        examples = Examples.labelled(
            task, dataset.inputs[parts.victim], dataset.labels[parts.victim]
        )
        learner = victim.learner(task.inputs, EncoderCache(models / ENCODERS))
        learner.expect(task.inputs, examples.inputs, dataset.inputs[parts.test])
        job = TrainingJob(learner, examples, setup.seed, ("victim",))
        with track("Training the victim", 1) as advance:
            source = job.bundle_in(models)
            advance(1)
    copy_bundle(source, folder, task)
    model = Bundle(folder, threads)
    if victim.is_given and victim.preflight:
        rows = parts.test[preflight.in_checking_order(dataset.labels[parts.test])[: preflight.ROWS]]
        preflight.check_model(model, dataset.inputs[rows], dataset.labels[rows])
    if len(parts.calibration):
        calibrate(
            model, dataset.inputs[parts.calibration], dataset.labels[parts.calibration], setup.seed
        )
    return model


def _mix_pool(
    dataset: Dataset, task: Task, parts: Parts, setup: Setup, data: Path | None
) -> tuple[Pool, Indices]:
    """The shuffled pool, with each row's origin."""
    own = np.concatenate([parts.victim[: setup.pool.members], parts.non_members])
    foreign, outsiders = loading.foreign_inputs(dataset, setup, data)
    inputs = np.concatenate([dataset.inputs[own], foreign])
    order = stream(setup.seed, "pool").permutation(len(inputs))
    origins = np.repeat(list(Origin), setup.pool.counts)[order]
    return Pool.of(task, inputs[order], outsiders), origins
