"""The part of a scenario that decides what `prepare` writes: the data and one victim."""

import re
from pathlib import Path
from typing import Self

from pydantic import Field, NonNegativeInt, PositiveInt, model_validator

from shared.config import StrictModel, is_unset
from shared.datasets import BUNDLED, ReadOptions
from shared.learning.specs import LearnerSpec
from shared.protocols.io_spec import Wire

OWN_TRAIN_SPLIT = "train"


class Data(ReadOptions):
    source: str
    foreign: str | None = None
    classes: tuple[str, ...] | None = Field(None, min_length=2)
    """Their order, for an endpoint that answers with numbers."""
    trained_on: str | dict[str, str] | None = None
    """A file of the rows, the source's own train split, or the rows with a value in a column."""
    mirror: bool = False
    group_by: re.Pattern[str] | None = None
    """Rows whose file names give the same match stay in one split."""

    @model_validator(mode="after")
    def _check_kind(self) -> Self:
        if self.kind != "image" and (self.mirror or self.group_by or self.size):
            raise ValueError("mirror, group_by and size are for images only")
        for name in filter(None, (self.source, self.foreign)):
            if BUNDLED.get(name, self.kind) != self.kind:
                raise ValueError(f"{name} needs kind = '{BUNDLED[name]}'")
        return self


class Splits(StrictModel):
    """Row counts. Rows left over are honest users' traffic."""

    victim: int | None = Field(None, ge=2)
    test: PositiveInt | None = None
    """Left out, it is the data set's own test split."""
    calibration: NonNegativeInt = 0


class PoolMix(StrictModel):
    members: NonNegativeInt = 0
    non_members: NonNegativeInt
    foreign: NonNegativeInt = 0

    @property
    def counts(self) -> tuple[int, int, int]:
        return self.members, self.non_members, self.foreign


class Victim(LearnerSpec):
    """With a bundle or a URL, a stated network and recipe are those of an audit's references."""

    rows: int | None = Field(None, ge=2)
    """Train on only this many rows of the victim's split."""
    bundle: Path | None = None
    url: str | None = None
    wire: Wire | None = Field(None, exclude_if=is_unset)
    gateway: bool = Field(False, exclude_if=lambda chosen: not chosen)
    """Whether a server of ours stands in front of the URL. A scenario with defences sets it."""
    preflight: bool = True

    @property
    def is_asked_directly(self) -> bool:
        """Its own defences then apply, and its log is not ours to read."""
        return bool(self.url) and not self.gateway

    @property
    def is_given(self) -> bool:
        """With `epsilon`, a bundle only lends its classes and inputs to a model trained here."""
        return bool(self.bundle or self.url) and not self.epsilon


class Setup(StrictModel):
    seed: NonNegativeInt = 0
    data: Data
    splits: Splits = Splits()
    pool: PoolMix
    victim: Victim = Victim()

    @model_validator(mode="after")
    def _check(self) -> Self:
        if problem := self._problem():
            raise ValueError(problem)
        self.victim.check(self.data.kind)
        return self

    def _problem(self) -> str | None:
        victim, pool, rows = self.victim, self.pool, self.splits.victim
        if pool.foreign and not self.data.foreign:
            return "pool.foreign needs data.foreign to name a data set"
        if not any(pool.counts):
            return "the pool is empty"
        if victim.bundle and victim.url:
            return "a victim is a bundle or a url, not both"
        if victim.wire and not victim.url:
            return "victim.wire is for victim.url; a bundle is told these things on import"
        if victim.url and victim.epsilon:
            return "epsilon trains a model here, so it belongs in a table of [victims]"
        if victim.epsilon and rows is None:
            return (
                None if self.data.trained_on else "epsilon needs splits.victim or data.trained_on"
            )
        if victim.is_given:
            if rows or victim.rows:
                return "your own model is not trained here; say what it saw in data.trained_on"
            return (
                "pool.members needs data.trained_on"
                if pool.members and not self.data.trained_on
                else None
            )
        if self.data.trained_on:
            return "data.trained_on is for victim.bundle or victim.url"
        if rows is None or (victim.rows or 0) > rows:
            return "splits.victim must give the number of training rows, and at least victim.rows"
        if pool.members > (victim.rows or rows):
            return "pool.members cannot exceed splits.victim or victim.rows"
        return None
