"""A stand-in for the public model that a transferred shadow starts from."""

from dataclasses import replace
from pathlib import Path

from attacker_client.extraction.settings import AttackSettings
from mexmi_lab.preparation.folders import TRUTH
from mexmi_lab.preparation.truth import TruthRecord
from shared.datasets import read_rows, to_dataset
from shared.files import content_key
from shared.learning.learner import Examples
from shared.learning.network_model import SUFFIX
from shared.learning.recipes import FastRecipe
from shared.learning.supervised import NetworkLearner
from shared.progress import track
from shared.provenance import code_digest
from shared.randomness import stream

MAX_ROWS = 30_000
RECIPE = FastRecipe(epochs=5, batch_size=128)


def donor_for(settings: AttackSettings, prepared: Path, data: Path | None) -> Path | None:
    """Train the copy's architecture on the foreign data's own labels, if the attack needs it."""
    if not settings.scorer.needs_donor:
        return None
    record = TruthRecord.read(prepared / TRUTH)
    learner = settings.supervised_learner(record.task.inputs)
    assert isinstance(learner, NetworkLearner)
    learner = replace(learner, recipe=RECIPE)
    path = prepared / "donors" / f"{content_key(repr(learner), code_digest())}{SUFFIX}"
    if not path.exists():
        reading = record.setup.data
        parts = read_rows(str(reading.foreign), data, reading)
        foreign = to_dataset(parts, reading, record.task.inputs)
        rng = stream(record.setup.seed, "donor")
        rows = rng.permutation(len(foreign.labels))[:MAX_ROWS]
        examples = Examples.labelled(foreign.task, foreign.inputs[rows], foreign.labels[rows])
        with track("Training the donor", 1) as advance:
            learner.fit(examples, rng).save_checkpoint(path)
            advance(1)
    return path
