"""A weighted mean of other bundles, which lie in folders inside this one."""

from collections.abc import Sequence
from pathlib import Path
from typing import ClassVar, Literal

import numpy as np
from pydantic import Field, PositiveFloat
from scipy import special

from shared.config import StrictModel
from shared.errors import InputError
from shared.files import Record
from shared.modalities.task import Task
from shared.models.runtimes.base import BaseRuntime, Predict
from shared.protocols.answers import Floats

Pooling = Literal["probabilities", "logits"]


def logits_of(probabilities: Floats) -> Floats:
    logs = np.log(np.maximum(probabilities, 1e-30))
    return np.asarray(logs - logs.mean(axis=-1, keepdims=True))


def pooled(votes: Sequence[Floats], weights: Sequence[float], pooling: Pooling) -> Floats:
    """The weighted mean of the probabilities, or the softmax of the weighted sum of logits."""
    if pooling == "probabilities":
        return np.asarray(np.average(votes, axis=0, weights=weights), np.float32)
    logits = np.tensordot(weights, logits_of(np.array(votes)), 1)
    return np.asarray(special.softmax(logits, axis=1), np.float32)


class Member(StrictModel):
    folder: str = Field(pattern=r"^[\w-]+$")
    model_digest: str
    weight: PositiveFloat


class BlendRecord(Record):
    filename: ClassVar[str] = "blend.json"
    describes: ClassVar[str] = "a blend of models"

    members: list[Member] = Field(min_length=1)
    pooling: Pooling


class Blend(BaseRuntime):
    kind: Literal["blend"] = "blend"

    file: ClassVar[str] = BlendRecord.filename
    chunk_rows: ClassVar[int] = 1024

    def copy_extras(self, source: Path, folder: Path) -> None:
        from shared.models.bundle import copy_bundle  # Bundles and blends hold one another.

        for member in BlendRecord.read(source).members:
            copy_bundle(source / member.folder, folder / member.folder)

    def load(self, folder: Path, task: Task, threads: int) -> Predict:
        from shared.models.bundle import Bundle

        record = BlendRecord.read(folder)
        bundles = [Bundle(folder / member.folder, threads) for member in record.members]
        for member, bundle in zip(record.members, bundles, strict=True):
            if bundle.record.model_digest != member.model_digest:
                raise InputError(f"{bundle.folder} was replaced.")
        weights = [member.weight for member in record.members]
        return lambda inputs: pooled(
            [bundle.probabilities(inputs) for bundle in bundles], weights, record.pooling
        )
