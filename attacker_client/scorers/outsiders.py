"""Presumed non-members, against which a model's confidence is judged."""

from typing import Literal

from shared.datasets.bundled import letters_and_photos
from shared.datasets.pool import Pool
from shared.modalities import ImageSpec, Inputs
from shared.randomness import stream

OUTSIDERS = 1000
OutsiderKind = Literal["declared", "photographs", "noise"]


def outsider_kind(pool: Pool) -> OutsiderKind:
    """Image networks are often sure of noise, so they get something natural."""
    if pool.outsiders is not None:
        return "declared"
    return "photographs" if isinstance(pool.task.inputs, ImageSpec) else "noise"


def outsiders_of(pool: Pool, count: int, seed: int) -> Inputs:
    spec, rng = pool.task.inputs, stream(seed, "outsiders")
    if pool.outsiders is not None:
        return pool.outsiders[rng.permutation(len(pool.outsiders))[:count]]
    if isinstance(spec, ImageSpec):
        return letters_and_photos(spec, count, rng)
    return spec.noise(count, rng)
