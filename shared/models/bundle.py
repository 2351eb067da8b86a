"""A model as a folder. Victims and stolen copies share the format, and it holds no pickle."""

import hashlib
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import ClassVar, Self

import numpy as np
from pydantic import Field

from shared.config import StrictModel, is_unset
from shared.errors import InputError
from shared.files import Record, copy_file, file_digest
from shared.modalities import Inputs
from shared.modalities.task import Task
from shared.models.runtimes import Native, Runtime
from shared.models.runtimes.base import in_chunks
from shared.models.runtimes.blend import Blend, BlendRecord, Member, Pooling
from shared.models.tokenizer import TOKENIZER_FILE
from shared.protocols.answers import Floats

WEIGHTS_FILE = "network.safetensors"


class Privacy(StrictModel):
    """A guarantee of differential privacy, for adding or removing one training row."""

    epsilon: float = Field(ge=0.05, le=100)
    delta: float = Field(gt=0, lt=1)


class BundleRecord(Record):
    filename: ClassVar[str] = "bundle.json"
    describes: ClassVar[str] = "a model bundle"

    task: Task
    model_digest: str
    runtime: Runtime = Native()
    privacy: Privacy | None = Field(None, exclude_if=is_unset)

    @classmethod
    def seal(cls, folder: Path, task: Task, runtime: Runtime) -> Self:
        """Make a bundle of a folder whose model file has been written."""
        record = cls(task=task, model_digest=file_digest(folder / runtime.file), runtime=runtime)
        record.write(folder)
        return record


def seal_blend(folder: Path, task: Task, weights: Mapping[str, float], pooling: Pooling) -> None:
    """Make one bundle of those that have been written in the named folders inside `folder`."""
    members = [
        Member(
            folder=name, model_digest=BundleRecord.read(folder / name).model_digest, weight=share
        )
        for name, share in weights.items()
    ]
    BlendRecord(members=members, pooling=pooling).write(folder)
    BundleRecord.seal(folder, task, Blend())


def copy_bundle(source: Path, folder: Path, task: Task | None = None) -> None:
    """Copy the model without any calibration. `task` replaces the one that it records."""
    record = BundleRecord.read(source)
    for name in (record.runtime.file, WEIGHTS_FILE, TOKENIZER_FILE):
        if (source / name).exists():
            copy_file(source / name, folder / name)
    record.runtime.copy_extras(source, folder)
    record.replace(task=task or record.task).write(folder)


class Bundle:
    """A bundle's model, checked and ready to answer."""

    def __init__(self, folder: Path, threads: int = 1) -> None:
        self.folder = folder
        self.record = BundleRecord.read(folder)
        self.task = self.record.task
        self._path = folder / self.record.runtime.file
        if file_digest(self._path) != self.record.model_digest:
            raise InputError(
                f"{self._path} is damaged or was replaced: its checksum does not match."
            )
        try:
            self._predict = self.record.runtime.load(folder, self.task, threads)
        except Exception as error:  # ONNX Runtime's errors share no narrower base.
            raise InputError(f"{self._path} is not a usable model: {error}") from None

    def probabilities(self, inputs: Inputs) -> Floats:
        if len(inputs) == 0:
            return np.empty((0, len(self.task.classes)), np.float32)
        return in_chunks(self._predict, inputs, self.record.runtime.chunk_rows)

    def seeds(self, inputs: Inputs) -> list[bytes]:
        """Bytes for each input that only someone who holds the model could work out."""
        pack = self.task.inputs.pack
        return [self._secret + pack(inputs[at : at + 1]).tobytes() for at in range(len(inputs))]

    @cached_property
    def _secret(self) -> bytes:
        # Not the record's digest, which reports show.
        with self._path.open("rb") as file:
            return hashlib.file_digest(file, "blake2s").digest()
