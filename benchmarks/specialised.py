"""Honest clients who keep to one kind of input, chosen otherwise than calibration chooses them."""

from collections import Counter

import numpy as np
from sklearn.cluster import MiniBatchKMeans

from shared.modalities import TableSpec

FEWEST_ROWS = 40
CLUSTERS = 12


def groups_of(spec, inputs, labels, rng):
    """Yield each kind of specialisation, with the rows of each of its groups."""
    classes = np.unique(labels)
    vectors = spec.features(inputs).astype(np.float32)
    clusters = MiniBatchKMeans(CLUSTERS, random_state=int(rng.integers(2**31))).fit_predict(vectors)
    some = (rng.permutation(classes)[: max(len(classes) // 4, 2)] for _ in range(10))
    kinds = {
        "class": [labels == each for each in classes],
        "several classes": [np.isin(labels, chosen) for chosen in some if len(classes) > 2],
        "cluster": [clusters == each for each in range(CLUSTERS)],
    }
    if isinstance(spec, TableSpec):
        kinds["column values"] = [_like_one_row(spec, inputs, rng) for _ in range(150)]
    if spec.kind == "text":
        words = [set(text.lower().split()) for text in inputs]
        common = Counter(word for each in words for word in each if len(word) > 3).most_common(60)
        kinds["topic"] = [np.array([word in each for each in words]) for word, _ in common]
    for kind, masks in kinds.items():
        if groups := [np.flatnonzero(mask) for mask in masks if mask.sum() >= FEWEST_ROWS]:
            yield kind, groups


def _like_one_row(spec, inputs, rng):
    """In one to three columns: the same category, or a number on the same side of a random one."""
    example, pivot = inputs[rng.integers(len(inputs), size=2)]
    mask = np.ones(len(inputs), bool)
    for at in rng.permutation(len(spec.columns))[: rng.integers(1, 4)]:
        if spec.columns[at].kind == "category":
            mask &= inputs[:, at] == example[at]
        else:
            mask &= (inputs[:, at] > pivot[at]) == (example[at] > pivot[at])
    return mask
