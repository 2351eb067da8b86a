"""Ways to turn inputs into vectors of unit length, whose dot products are their similarities."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, Self

import numpy as np
from PIL import Image
from scipy import sparse

from shared.files import content_key
from shared.modalities import Inputs, Modality
from shared.models.encoder import Encoder
from shared.protocols.answers import Floats

FeatureKind = Literal["encoder", "words", "characters", "edges", "cells"]
Vectors = Any
"""A row for each input: sparse for words and characters, and otherwise dense."""

_HASHED_TERMS = 1 << 18
_TERMS: dict[str, dict[str, Any]] = {
    "words": {"ngram_range": (1, 1)},
    "characters": {"analyzer": "char_wb", "ngram_range": (3, 5)},
}
NEIGHBOURS, NEIGHBOURS_WEIGHT = 10, 1.5
_EDGE_SIDE, _EDGE_CELL, _EDGE_DIRECTIONS = 32, 4, 12


@dataclass(frozen=True, repr=False)
class FeatureMap:
    kind: FeatureKind
    spec: Modality
    statistics: Floats
    """Each term's inverse document frequency, or else the mean vector."""
    encoder: Encoder | None = None
    neighbours: Floats | None = None
    """Unlabelled rows' vectors. An input is drawn to the nearest, which tend to share its class."""

    @classmethod
    def fit(
        cls, kind: FeatureKind, spec: Modality, inputs: Inputs, encoder: Encoder | None = None
    ) -> Self:
        raw = _raw(kind, spec, inputs, encoder)
        if sparse.issparse(raw):
            statistics = 1 + np.log((1 + len(inputs)) / (1 + raw.getnnz(axis=0)))
        else:
            statistics = raw.mean(axis=0)
        return cls(kind, spec, statistics.astype(np.float32), encoder)

    def among(self, unlabelled: Inputs) -> Self:
        return replace(self, neighbours=self(unlabelled))

    def __repr__(self) -> str:
        fitted = content_key(self.statistics, self.neighbours)
        return f"FeatureMap({self.encoder or self.kind}, {fitted})"

    def __call__(self, inputs: Inputs) -> Vectors:
        return self.scaled(_raw(self.kind, self.spec, inputs, self.encoder))

    def scaled(self, raw: Vectors) -> Vectors:
        from sklearn.preprocessing import normalize

        if sparse.issparse(raw):
            raw.data = (1 + np.log(raw.data)) * self.statistics[raw.indices]
            return normalize(raw)
        centred = raw - self.statistics
        if self.kind == "cells":  # A constant keeps a row's distance from the centre.
            centred = np.c_[centred, np.full(len(raw), len(raw.T) ** 0.25, np.float32)]
        vectors = normalize(centred)
        if self.neighbours is None:
            return vectors
        return normalize(vectors + NEIGHBOURS_WEIGHT * _mean_of_nearest(vectors, self.neighbours))


def _mean_of_nearest(vectors: Floats, others: Floats) -> Floats:
    from sklearn.neighbors import NearestNeighbors

    search = NearestNeighbors(n_neighbors=min(NEIGHBOURS, len(others)), algorithm="brute")
    totals = search.fit(others).kneighbors_graph(vectors) @ others
    return np.asarray(totals / search.n_neighbors, np.float32)


def similarities(first: Vectors, second: Vectors) -> Floats:
    products = first @ second.T
    return np.asarray(products.toarray() if sparse.issparse(products) else products, np.float32)


def mean_similarities(maps: Sequence[FeatureMap], first: Inputs, second: Inputs) -> Floats:
    return np.asarray(
        sum(similarities(each(first), each(second)) for each in maps) / len(maps), np.float32
    )


def _raw(kind: FeatureKind, spec: Modality, inputs: Inputs, encoder: Encoder | None) -> Vectors:
    if encoder:
        return encoder.encode(spec, inputs)
    if kind == "cells":
        return np.arcsinh(spec.vectors(inputs))
    if kind == "edges":
        return np.concatenate([_edges(inputs[at : at + 64]) for at in range(0, len(inputs), 64)])
    from sklearn.feature_extraction.text import HashingVectorizer

    plain = {"alternate_sign": False, "norm": None, "dtype": np.float32}
    return HashingVectorizer(n_features=_HASHED_TERMS, **plain, **_TERMS[kind]).transform(inputs)


def _edges(images: Inputs) -> Floats:
    """Histograms of oriented gradients, with the mean colours, on a coarse grid."""
    size, cells = (_EDGE_SIDE, _EDGE_SIDE), _EDGE_SIDE // _EDGE_CELL
    shrunk = [Image.fromarray(i.squeeze()).resize(size, Image.Resampling.BILINEAR) for i in images]
    pixels = (
        np.array(shrunk, np.float32).reshape(len(images), *size, -1).transpose(3, 0, 1, 2) / 255
    )
    # Each pixel counts towards the cells around it, so that a small shift changes little.
    centres = (np.arange(cells) + 0.5) * _EDGE_CELL - 0.5
    distances = (np.arange(_EDGE_SIDE)[:, None] - centres).astype(np.float32)
    shares = np.exp(-0.5 * np.square(distances / 2.5))

    def pooled(plane: Floats) -> Floats:
        return np.asarray(
            shares.T @ (plane.reshape(-1, _EDGE_SIDE) @ shares).reshape(-1, _EDGE_SIDE, cells)
        )

    down, across = np.gradient(pixels.mean(axis=0), axis=(1, 2))
    # An edge counts towards the directions within one step of its own.
    step = 2 * math.pi / _EDGE_DIRECTIONS
    least = math.cos(step) * np.sqrt(down * down + across * across)
    planes = [pooled(colour / 100) for colour in pixels]
    for angle in (step * number for number in range(_EDGE_DIRECTIONS)):
        planes.append(
            pooled(np.maximum(math.sin(angle) * down + math.cos(angle) * across - least, 0))
        )
    return np.asarray(np.sqrt(np.stack(planes, axis=1)).reshape(len(images), -1))
