"""A secret pattern in each key's answers, by which a copy can be traced to the key.

Each class's logit moves up or down by a fair sign, and a fair coin chooses the label between two
nearly tied classes. Only the coin ever changes a label.
"""

import hashlib
from pathlib import Path
from typing import ClassVar, Literal, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from shared.files import Record
from shared.protocols.answers import Floats, Indices
from victim_service.policy.base import Perturbation, Probabilities, Seeds, with_label_of

LOSS_WITH_SCORES, LOSS_WITH_LABELS = 0.002, 0.004
UNCALIBRATED_GAP = 0.25
WIDEST_GAP = 1.5
_SHARPNESSES = np.geomspace(1, 100, 50)


def near_ties(probabilities: NDArray[np.floating]) -> tuple[Indices, NDArray[np.float64]]:
    """Each row's best two classes, and how far apart their logits lie."""
    best = np.argsort(-probabilities, axis=1, kind="stable")[:, :2]
    logits = np.log(np.take_along_axis(probabilities, best, axis=1).astype(float) + 1e-30)
    return best, logits[:, 0] - logits[:, 1]


def signs_of(seeds: list[bytes], classes: int) -> NDArray[np.int8]:
    """+1 or −1 for each class, and then for the coin, where +1 keeps the label."""
    size = classes // 8 + 1
    packed = b"".join(hashlib.shake_128(hashlib.sha256(s).digest()).digest(size) for s in seeds)
    bits = np.unpackbits(np.frombuffer(packed, np.uint8).reshape(len(seeds), size), axis=1)
    return 2 * bits[:, : classes + 1].astype(np.int8) - np.int8(1)


class TieCalibration(Record):
    filename: ClassVar[str] = "ties.json"
    describes: ClassVar[str] = "a calibrated victim"

    gaps: list[float]
    """Between the best two logits of each honest answer, ascending."""
    sharpness: float
    """The best class's true log-odds against the second, as a multiple of their gap."""

    @classmethod
    def of(cls, raw_scores: Floats, labels: Indices) -> Self:
        """Many models are less sure than they could be, so true labels set the sharpness."""
        best, gaps = near_ties(raw_scores)
        sides = (best[:, 0] == labels).astype(int) - (best[:, 1] == labels)
        leads = (sides * gaps)[(sides != 0) & (gaps < 2 * WIDEST_GAP)]
        losses = np.logaddexp(0, -_SHARPNESSES[:, None] * leads).sum(axis=1)
        sharpness = float(_SHARPNESSES[losses.argmin()])
        return cls(gaps=np.sort(gaps).round(4).tolist(), sharpness=sharpness)

    def gap_for(self, accuracy_loss: float) -> float:
        """If one of the two is right, a coin loses half of the best one's lead in chance."""
        leads = np.tanh(self.sharpness * np.array(self.gaps) / 2)
        losses = np.cumsum(leads / 2) / len(self.gaps)
        affordable = int(np.searchsorted(losses, accuracy_loss))
        return min([WIDEST_GAP, *self.gaps[affordable : affordable + 1]])


class Mark(Perturbation):
    kind: Literal["mark"] = "mark"
    size: float = Field(0.4, ge=0, le=2)
    """How far each logit moves."""
    accuracy_loss: float | None = Field(None, ge=0, le=0.1)
    """What the coin may cost. Left out: 0.002, or 0.004 with labels alone."""
    gap: float | None = Field(None, ge=0, le=5)
    """Logits closer than this are nearly tied. Left out, it comes from `accuracy_loss`."""

    differs_by_key: ClassVar[bool] = True

    def calibrated(self, victim: Path, label_only: bool) -> Self:
        if self.gap is not None or not TieCalibration.exists(victim):
            return self
        default = LOSS_WITH_LABELS if label_only else LOSS_WITH_SCORES
        loss = default if self.accuracy_loss is None else self.accuracy_loss
        return self.replace(gap=TieCalibration.read(victim).gap_for(loss))

    @property
    def tie_gap(self) -> float:
        return UNCALIBRATED_GAP if self.gap is None else self.gap

    def apply(self, probabilities: Probabilities, seeds: Seeds) -> Probabilities:
        signs, (best, gaps) = signs_of(seeds(), probabilities.shape[1]), near_ties(probabilities)
        marked = probabilities * np.exp(self.size * signs[:, :-1])
        label = np.where((gaps < self.tie_gap) & (signs[:, -1] < 0), best[:, 1], best[:, 0])
        # A service that shows only its best classes has scores that sum to less than one.
        total = probabilities.sum(axis=1, keepdims=True).clip(max=1)
        chosen = np.arange(marked.shape[1]) == label[:, None]
        return np.asarray(total * with_label_of(chosen.astype(float), marked))
