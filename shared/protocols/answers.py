"""What an API gives back: the best few classes of each input, with their scores."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float32]
Indices = NDArray[np.int64]


@dataclass(frozen=True, slots=True)
class Answers:
    """`labels` index the public class list. Both arrays are `[rows, k]`, best first."""

    labels: NDArray[np.int32]
    scores: Floats

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, rows: slice | Indices) -> Self:
        return type(self)(self.labels[rows], self.scores[rows])

    @classmethod
    def best_of(cls, probabilities: Floats, k: int) -> Self:
        labels = (-probabilities).argsort(axis=1, kind="stable")[:, :k]
        return cls(labels.astype(np.int32), probabilities[np.arange(len(labels))[:, None], labels])

    @classmethod
    def of_labels(cls, labels: NDArray[np.integer]) -> Self:
        return cls(labels.astype(np.int32)[:, None], np.ones((len(labels), 1), np.float32))

    @classmethod
    def served(cls, probabilities: Floats, k: int, decimals: int, label_only: bool) -> Self:
        best = cls.best_of(probabilities, k)
        return best.label_only() if label_only else cls(best.labels, best.scores.round(decimals))

    @classmethod
    def join(cls, parts: Sequence[Self]) -> Self:
        """Stack answers. Narrower ones repeat their last label with a score of zero."""
        if len(parts) == 1:
            return parts[0]
        width = max((part.labels.shape[1] for part in parts), default=1)
        labels, scores = [np.empty((0, width), np.int32)], [np.empty((0, width), np.float32)]
        for part in parts:
            padding = ((0, 0), (0, width - part.labels.shape[1]))
            labels.append(np.pad(part.labels, padding, mode="edge"))
            scores.append(np.pad(part.scores, padding))
        return cls(np.concatenate(labels), np.concatenate(scores))

    @property
    def are_labels_only(self) -> bool:
        return self.scores.shape[1] == 1 and bool((self.scores == 1).all())

    def best_first(self) -> Self:
        order = self.best_of(self.scores, self.scores.shape[1])
        return type(self)(np.take_along_axis(self.labels, order.labels, axis=1), order.scores)

    def label_only(self) -> Self:
        return type(self)(self.labels[:, :1], np.ones((len(self), 1), np.float32))

    def completed(self, classes: int) -> Self:
        """Hiding one class hides nothing: it has what the others leave."""
        if self.labels.shape[1] != classes - 1 or self.are_labels_only:
            return self
        rest = np.clip(1 - self.scores.sum(axis=1, keepdims=True), 0, self.scores[:, -1:])
        hidden = (self.labels[:, :, None] != np.arange(classes)).all(axis=1).argmax(axis=1)
        labels = np.column_stack([self.labels, hidden]).astype(np.int32)
        return type(self)(labels, np.hstack([self.scores, rest]))

    def dense(self, classes: int) -> Floats:
        """Spread the scores over all classes, with zero for the hidden ones."""
        spread = np.zeros((len(self), classes), np.float32)
        np.add.at(spread, (np.arange(len(self))[:, None], self.labels), self.scores)
        return spread
