"""Training each model once: it is kept under a key of all that makes it."""

import time
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
from filelock import FileLock

from shared.files import content_key, write_bytes
from shared.learning.checkpoints import load_checkpoint
from shared.learning.learner import Examples, Learner, Model
from shared.models.bundle import BundleRecord
from shared.provenance import code_digest
from shared.randomness import stream


@dataclass(frozen=True)
class TrainingJob:
    learner: Learner
    examples: Examples
    seed: int
    purpose: tuple[str | int, ...]
    """With the seed, it names the random stream."""
    builds_on: TrainingJob | None = None
    """The job whose model the learner is to finish. With none, it fits from nothing."""

    @cached_property
    def key(self) -> str:
        earlier = self.builds_on.key if self.builds_on else None
        made_of = repr(self.learner), self.examples.key, self.seed, repr(self.purpose), earlier
        return content_key(code_digest(), *made_of)

    def bundle_in(self, cache: Path) -> Path:
        folder = cache / self.key
        if not BundleRecord.exists(folder):
            self.learner.fit(self.examples, self.rng()).save_bundle(folder)
        return folder

    def rng(self) -> np.random.Generator:
        return stream(self.seed, *self.purpose)


class CheckpointCache:
    """Lets an attack resume, and lets attacks that hold the same answers share their training."""

    def __init__(self, folder: Path) -> None:
        self.seconds_saved = 0.0
        """The training time of models that were found ready, which an attack still accounts for."""
        self._folder = folder
        self._counted: set[str] = set()

    def model(self, job: TrainingJob) -> Model:
        path = self._folder / job.key
        timing = path.with_suffix(".seconds")
        if not timing.exists():
            earlier = job.builds_on and self.model(job.builds_on)
            started = time.monotonic()
            if earlier:
                model = job.learner.finish(earlier, job.examples, job.rng())
            else:
                model = job.learner.fit(job.examples, job.rng())
            self._store(model, path, time.monotonic() - started)
        elif job.key not in self._counted:
            self.seconds_saved += float(timing.read_bytes())
        self._counted.add(job.key)
        return load_checkpoint(path, job.examples.task)

    def _store(self, model: Model, path: Path, seconds: float) -> None:
        # Another process may have trained the same model meanwhile, and be reading it.
        with FileLock(path.with_suffix(".lock")):
            if not (timing := path.with_suffix(".seconds")).exists():
                model.save_checkpoint(path)
                write_bytes(timing, repr(seconds).encode())
