"""PRADA's stored inputs for one class, with exact nearest-neighbour distances."""

import math
from functools import cache
from typing import Any

import numpy as np
import onnx.parser
from numpy.typing import NDArray

from shared.modalities import Features
from shared.models.onnx_session import open_session


@cache
def _integer_product() -> Any:
    # NumPy has no fast integer product. Unsigned by unsigned is exact on every processor,
    # whereas the faster unsigned by signed kernel saturates on those without VNNI.
    model = onnx.parser.parse_model(
        '<ir_version: 8, opset_import: ["": 17]>'
        "product (uint8[m, d] a, uint8[d, n] b) => (int32[m, n] c) { c = MatMulInteger(a, b) }"
    )
    return open_session(model.SerializeToString())


class GrowingSet:
    """An input is stored when it lies further than a rising threshold from all stored ones."""

    def __init__(self, vectors: Features, moments: tuple[float, float, float] = (0, 0, 0)) -> None:
        self.size = len(vectors)
        self._vectors = vectors
        self._norms: NDArray[np.int32] = np.einsum("ij,ij->i", vectors, vectors, dtype=np.int32)
        self._threshold, self._total, self._total_of_squares = moments

    @property
    def vectors(self) -> Features:
        return self._vectors[: self.size]

    @property
    def moments(self) -> tuple[float, float, float]:
        """The threshold, and the sum and sum of squares of the admission distances."""
        return self._threshold, self._total, self._total_of_squares

    @property
    def nbytes(self) -> int:
        return self._vectors.nbytes + self._norms.nbytes

    def offer(self, batch: Features) -> NDArray[np.float64]:
        """Return each row's distance to the set as it stood just before that row.

        The very first input has none, which is NaN.
        """
        stored, end = self.size, self.size + len(batch)
        self._reserve(end)
        # With the batch placed after the stored rows, one product covers both.
        self._vectors[stored:end] = batch
        (products,) = _integer_product().run(None, {"a": self._vectors[:end], "b": batch.T.copy()})
        norms = self._norms[stored:end] = products[stored:].diagonal()
        squared = self._norms[:end, None] - 2 * products + norms
        nearest = squared[:stored].min(axis=0, initial=np.iinfo(np.int32).max)

        distances, admitted = np.full(len(batch), np.nan), []
        for row in range(len(batch)):
            if self.size > 0:
                distance = distances[row] = math.sqrt(nearest[row])
                if distance <= self._threshold:
                    continue
                self._raise_threshold(distance)
            self.size += 1
            admitted.append(row)
            np.minimum(nearest, squared[stored + row], out=nearest)
        self._vectors[stored : self.size] = batch[admitted]
        self._norms[stored : self.size] = norms[admitted]
        return distances

    def _raise_threshold(self, distance: float) -> None:
        self._total += distance
        self._total_of_squares += distance * distance
        count = self.size + 1  # The first input counts, with a distance of zero.
        mean = self._total / count
        deviation = math.sqrt(max(self._total_of_squares / count - mean * mean, 0))
        self._threshold = max(self._threshold, mean - deviation)

    def _reserve(self, rows: int) -> None:
        if (missing := rows - len(self._vectors)) > 0:
            extra = missing + rows // 4
            self._vectors = np.concatenate(
                [self._vectors, np.empty((extra, self._vectors.shape[1]), np.uint8)]
            )
            self._norms = np.concatenate([self._norms, np.empty(extra, np.int32)])
