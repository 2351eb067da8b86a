"""The parts of an additive model. Each gives logits, and is stored as plain arrays."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from shared.modalities import Inputs, Modality
from shared.models.encoder import Encoder
from shared.models.feature_maps import FeatureKind, FeatureMap, Vectors, similarities
from shared.protocols.answers import Floats

Arrays = dict[str, NDArray[Any]]
INTERCEPT = 0.1
"""Added to every kernel, so that a model can favour a class wherever the input lies."""


def kernel(cosines: Floats, sharpness: float) -> Floats:
    """Linear at a sharpness of zero, and otherwise Gaussian."""
    values = np.exp(sharpness * (cosines - 1)) if sharpness else cosines
    return np.asarray(values + INTERCEPT, np.float32)


@dataclass(frozen=True)
class KernelTerm:
    features: FeatureMap
    support: Vectors
    sharpness: Floats
    coefficients: Floats
    """`[kernels, support rows, classes]`."""

    def logits(self, inputs: Inputs) -> Floats:
        return self.logits_at(self.features(inputs))

    def logits_at(self, vectors: Vectors) -> Floats:
        cosines = similarities(vectors, self.support)
        pairs = zip(self.sharpness, self.coefficients, strict=True)
        return np.asarray(sum(kernel(cosines, sharpness) @ each for sharpness, each in pairs))

    def arrays(self) -> Arrays:
        parts = ("data", "indices", "indptr") if sparse.issparse(self.support) else ()
        support = {part: getattr(self.support, part) for part in parts} or {"dense": self.support}
        if self.features.neighbours is not None:
            support["neighbours"] = self.features.neighbours
        return support | {
            "statistics": self.features.statistics,
            "sharpness": self.sharpness,
            "coefficients": self.coefficients,
        }

    @classmethod
    def of(cls, arrays: Arrays, kind: FeatureKind, spec: Modality, encoder: Encoder | None) -> Self:
        features = FeatureMap(kind, spec, arrays["statistics"], encoder, arrays.get("neighbours"))
        if (support := arrays.get("dense")) is None:
            shape = len(arrays["indptr"]) - 1, len(features.statistics)
            support = sparse.csr_matrix(
                (arrays["data"], arrays["indices"], arrays["indptr"]), shape
            )
            support.check_format()  # SciPy's products trust the indices.
        return cls(features, support, arrays["sharpness"], arrays["coefficients"])


@dataclass(frozen=True)
class Trees:
    """A sum of regression trees, whose nodes are numbered through all of them."""

    roots: NDArray[np.int64]
    column: NDArray[np.int64]
    threshold: NDArray[np.float64]
    children: NDArray[np.int64]
    """`[nodes, 2]`. Both children of a leaf are the leaf itself."""
    values: Floats
    depth: NDArray[np.int64]

    @classmethod
    def of_fitted(cls, trees: Sequence[Any], scale: float, **more: Any) -> Self:
        """From scikit-learn's `Tree` objects."""
        roots = np.cumsum([0, *(tree.node_count for tree in trees[:-1])])
        children = []
        for root, tree in zip(roots, trees, strict=True):
            both = np.c_[tree.children_left, tree.children_right]
            children.append(root + np.where(both < 0, np.arange(len(both))[:, None], both))
        return cls(
            roots,
            np.concatenate([tree.feature.clip(0) for tree in trees]),
            np.concatenate([tree.threshold for tree in trees]),
            np.concatenate(children),
            np.concatenate([scale * tree.value[..., 0] for tree in trees], dtype=np.float32),
            np.array([max(tree.max_depth for tree in trees)]),
            **more,
        )

    def leaves(self, vectors: NDArray[Any]) -> NDArray[np.int64]:
        """`[trees, rows]`."""
        rows = np.arange(len(vectors))
        nodes = np.repeat(self.roots[:, None], len(vectors), axis=1)
        for _ in range(self.depth.item()):
            goes_right = vectors[rows, self.column[nodes]] > self.threshold[nodes]
            nodes = self.children[nodes, goes_right.view(np.uint8)]
        return nodes

    def arrays(self) -> Arrays:
        return {field.name: getattr(self, field.name) for field in fields(Trees)}


@dataclass(frozen=True)
class TreeTerm(Trees):
    spec: Modality

    def logits(self, inputs: Inputs) -> Floats:
        return np.asarray(sum(self.values[each] for each in self.leaves(self.spec.vectors(inputs))))


Term = KernelTerm | TreeTerm
