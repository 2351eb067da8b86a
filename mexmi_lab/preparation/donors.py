"""A stand-in for the public model that a transferred shadow starts from."""

from pathlib import Path

from attacker_client.extraction.settings import AttackSettings
from mexmi_lab.preparation.folders import TRUTH
from mexmi_lab.preparation.truth import TruthRecord
from shared.datasets import read_rows, to_dataset
from shared.files import content_key
from shared.learning.checkpoints import save_weights
from shared.learning.networks import default_network
from shared.learning.recipes import FastRecipe
from shared.learning.training import Examples, fit
from shared.randomness import stream

MAX_ROWS = 30_000
RECIPE = FastRecipe(epochs=5, batch_size=128)


def donor_for(settings: AttackSettings, prepared: Path, data: Path | None) -> Path | None:
    """Train the copy's architecture on the foreign data's own labels, if the attack needs it."""
    if not settings.scorer.needs_donor:
        return None
    record = TruthRecord.read(prepared / TRUTH)
    architecture = settings.network or default_network(record.task.inputs)
    path = prepared / "donors" / f"{content_key(architecture)}.safetensors"
    if not path.exists():
        reading = record.setup.data
        parts = read_rows(str(reading.foreign), data, reading)
        foreign = to_dataset(parts, reading, record.task.inputs)
        rng = stream(record.setup.seed, "donor")
        rows = rng.permutation(len(foreign.labels))[:MAX_ROWS]
        examples = Examples.labelled(
            foreign.inputs[rows], foreign.labels[rows], len(foreign.task.classes)
        )
        network = architecture.build(foreign.task, rng)
        fit(network, examples, foreign.task.inputs, RECIPE, rng, "Training the donor")
        save_weights(path, architecture, network)
    return path
