"""Real clients specialise. These are groups of honest rows that one might keep to."""

import warnings
from itertools import combinations

import numpy as np
from numpy.typing import NDArray

from shared.modalities import Inputs, Modality, TableSpec
from shared.modalities.columns import CategoryColumn
from shared.protocols.answers import Indices

FEWEST_ROWS = 30
CLUSTER_COUNTS = (3, 8, 20)
_MOST_CONDITIONS = 150
_MOST_PAIRS = 300
_CLUSTERED_DIMENSIONS = 32


def specialists(
    spec: Modality, inputs: Inputs, classes: Indices, rng: np.random.Generator
) -> list[Indices]:
    """By class and by cluster, and for a table by one or two of its columns' values."""
    masks = [classes == each for each in np.unique(classes)]
    masks += _clusters(spec, inputs, rng)
    if isinstance(spec, TableSpec):
        single = _some(_conditions(spec, inputs), _MOST_CONDITIONS, rng)
        masks += single + _some([a & b for a, b in combinations(single, 2)], _MOST_PAIRS, rng)
    return [np.flatnonzero(mask) for mask in masks if mask.sum() >= FEWEST_ROWS]


def is_within(suspect: NDArray[np.bool_], share: float) -> bool:
    """Allows one standard error, or the unluckiest of many small groups would always decide."""
    return bool(suspect.mean() <= share + np.sqrt(share * (1 - share) / len(suspect)))


def _some(
    masks: list[NDArray[np.bool_]], most: int, rng: np.random.Generator
) -> list[NDArray[np.bool_]]:
    large = [mask for mask in masks if mask.sum() >= FEWEST_ROWS]
    return [large[at] for at in rng.permutation(len(large))[:most]]


def _conditions(spec: TableSpec, inputs: Inputs) -> list[NDArray[np.bool_]]:
    masks = []
    for column, values in zip(spec.columns, inputs.T, strict=True):
        known = values[~np.isnan(values)]
        if isinstance(column, CategoryColumn):
            codes, counts = np.unique(known, return_counts=True)
            masks += [values == code for code in codes[counts >= FEWEST_ROWS]]
        elif len(known):
            lowest, low, high, highest = np.quantile(known, [0.1, 0.33, 0.67, 0.9])
            masks += [values <= lowest, values <= low, values > high, values > highest]
    return masks


def _clusters(spec: Modality, inputs: Inputs, rng: np.random.Generator) -> list[NDArray[np.bool_]]:
    from sklearn.cluster import KMeans
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.utils.extmath import randomized_svd

    features, seed = spec.features(inputs).astype(np.float32), int(rng.integers(2**31))
    features -= features.mean(axis=0)
    left, sizes, _ = randomized_svd(features, _CLUSTERED_DIMENSIONS, n_iter=2, random_state=seed)
    masks = []
    for count in (each for each in CLUSTER_COUNTS if each * FEWEST_ROWS <= len(inputs)):
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            found = KMeans(count, random_state=seed).fit_predict(left * sizes)
        masks += [found == cluster for cluster in range(count)]
    return masks
