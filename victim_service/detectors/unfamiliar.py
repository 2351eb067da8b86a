"""Catches made-up table rows, whose columns do not go together as those of real rows do.

Boosted trees learn to tell honest rows from the same rows with each column shuffled. A specialised
client narrows each column's range but keeps the ties between columns, which is all that they read.
"""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar, Literal, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from shared.config import is_unset
from shared.errors import InputError
from shared.files import Record
from shared.modalities import Features, Inputs, Modality
from shared.models.terms import Trees
from shared.protocols.answers import Floats, Indices
from victim_service.detectors.base import FALSE_ALARM_RATE, BaseDetectorSettings
from victim_service.detectors.betting import Bets, BettingDetector
from victim_service.detectors.specialists import is_within

HONEST_SHARE, ATTACKER_SHARE = 0.45, 0.75
SPECIALISTS_SHARE = 0.35
ODD_SHARES = (0.1, 0.07, 0.05, 0.03, 0.02, 0.01)
"""Of honest rows. The first that spares every specialist is taken."""
FEWEST_ROWS = 200
_SHUFFLES = 2
_TREES = 80
_RATE = 0.25
_UNITS = 1024
"""Leaves hold whole numbers, so that a row's total is the same in any batch."""


def shuffled_columns(inputs: Inputs, rng: np.random.Generator) -> Inputs:
    return rng.permuted(inputs, axis=0)


class UnfamiliarCalibration(Record):
    filename: ClassVar[str] = "unfamiliar.json"
    describes: ClassVar[str] = "a calibrated victim"

    trees: dict[str, list[Any]]
    threshold: float
    honest_share: float

    @cached_property
    def forest(self) -> Trees:
        """All keys share it."""
        return Trees(**{name: np.array(values) for name, values in self.trees.items()})

    @classmethod
    def of(
        cls,
        spec: Modality,
        honest: Inputs,
        specialists: Sequence[Indices],
        rng: np.random.Generator,
    ) -> Self | None:
        """None if there are too few rows, or their columns are too loosely tied, to tell."""
        from sklearn.ensemble import GradientBoostingClassifier

        if len(honest) < FEWEST_ROWS:
            return None
        is_held_out = rng.permutation(len(honest)) % 2 == 0
        real = honest[~is_held_out]
        both = np.concatenate([real, *(shuffled_columns(real, rng) for _ in range(_SHUFFLES))])
        model = GradientBoostingClassifier(
            learning_rate=_RATE,
            n_estimators=_TREES,
            max_depth=5,
            min_samples_leaf=10,
            max_features=0.3,
            random_state=int(rng.integers(2**31)),
        ).fit(spec.features(both), np.arange(len(both)) >= len(real))
        fitted = Trees.of_fitted([each.tree_ for each in model.estimators_[:, 0]], _RATE * _UNITS)
        arrays = fitted.arrays() | {"values": fitted.values[:, 0].round().astype(int)}
        trees = Trees(**arrays)
        scores = oddness(trees, spec.features(honest))
        made_up = oddness(trees, spec.features(shuffled_columns(honest[is_held_out], rng)))
        groups = [unseen for rows in specialists if len(unseen := rows[is_held_out[rows]])]
        for share in ODD_SHARES:
            threshold = float(np.quantile(scores[is_held_out], 1 - share))
            if (made_up > threshold).mean() < (HONEST_SHARE + ATTACKER_SHARE) / 2:
                break
            if all(is_within(scores[rows] > threshold, SPECIALISTS_SHARE) for rows in groups):
                stored = {name: values.tolist() for name, values in arrays.items()}
                return cls(trees=stored, threshold=threshold, honest_share=share)
        return None


def oddness(trees: Trees, features: Features) -> NDArray[Any]:
    return np.asarray(trees.values[trees.leaves(features)].sum(axis=0))


class Unfamiliar(BaseDetectorSettings):
    kind: Literal["unfamiliar"] = "unfamiliar"
    false_alarm_rate: float = Field(FALSE_ALARM_RATE, ge=1e-9, le=0.5)
    calibration: UnfamiliarCalibration | None = Field(None, repr=False, exclude_if=is_unset)

    def calibrated(self, victim: Path) -> Self | None:
        if not UnfamiliarCalibration.exists(victim):
            return self if self.calibration else None
        return self.replace(calibration=UnfamiliarCalibration.read(victim))

    def start(self, skipped: int = 0) -> UnfamiliarDetector:
        return UnfamiliarDetector(self, Bets(queries=skipped))

    def resume(self, snapshot: bytes) -> UnfamiliarDetector:
        return UnfamiliarDetector(self, Bets.of(snapshot))


class UnfamiliarDetector(BettingDetector):
    kind, reason = "unfamiliar", "odd"
    honest_share, attacker_share = HONEST_SHARE, ATTACKER_SHARE

    def __init__(self, settings: Unfamiliar, state: Bets) -> None:
        super().__init__(settings.false_alarm_rate, state)
        if settings.calibration is None:
            raise InputError(
                "The detector unfamiliar is not calibrated; name a table's bundle with --victim."
            )
        self._trees = settings.calibration.forest
        self._threshold = settings.calibration.threshold
        self._odd_share = settings.calibration.honest_share

    def explain(self, share_of_queries: str) -> str:
        return (
            f"{share_of_queries} combine values as real rows seldom do, against about "
            f"{self._odd_share:.0%} of honest clients'. Thieves who make rows up look like this."
        )

    def suspect(self, features: Features, raw_scores: Floats) -> NDArray[np.bool_]:
        return np.asarray(oddness(self._trees, features) > self._threshold)
