"""A weighted mean of other bundles, which lie in folders inside this one."""

from pathlib import Path
from typing import ClassVar, Literal

import numpy as np
from pydantic import Field, PositiveFloat

from shared.config import StrictModel
from shared.errors import InputError
from shared.files import Record
from shared.modalities import Inputs
from shared.modalities.task import Task
from shared.models.runtimes.base import BaseRuntime, Predict
from shared.protocols.answers import Floats


class Member(StrictModel):
    folder: str = Field(pattern=r"^[\w-]+$")
    model_digest: str
    weight: PositiveFloat


class BlendRecord(Record):
    filename: ClassVar[str] = "blend.json"
    describes: ClassVar[str] = "a blend of models"

    members: list[Member] = Field(min_length=1)


class Blend(BaseRuntime):
    kind: Literal["blend"] = "blend"

    file: ClassVar[str] = BlendRecord.filename
    chunk_rows: ClassVar[int] = 1024

    def parts(self, folder: Path) -> list[str]:
        return [member.folder for member in BlendRecord.read(folder).members]

    def load(self, folder: Path, task: Task, threads: int) -> Predict:
        from shared.models.bundle import Bundle  # Bundles and blends hold one another.

        members = BlendRecord.read(folder).members
        bundles = [Bundle(folder / member.folder, threads) for member in members]
        for member, bundle in zip(members, bundles, strict=True):
            if bundle.record.model_digest != member.model_digest:
                raise InputError(f"{bundle.folder} was replaced.")

        def predict(inputs: Inputs) -> Floats:
            votes = [bundle.probabilities(inputs) for bundle in bundles]
            mean = np.average(votes, axis=0, weights=[member.weight for member in members])
            return np.asarray(mean, np.float32)

        return predict
