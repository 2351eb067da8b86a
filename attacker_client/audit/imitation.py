"""Finding the learner whose models answer most like the target. It needs no one's membership."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from attacker_client.audit.references import Reference, ReferenceBench
from attacker_client.audit.signals import AttackInputs
from attacker_client.audit.targets import TargetOutputs
from shared.errors import InputError
from shared.learning.classical import (
    BoostedTrees,
    Knn,
    LogisticRegression,
    RandomForest,
    Svm,
    TfIdf,
    TooFewRows,
)
from shared.learning.encoder_cache import EncoderCache
from shared.learning.heads import Head
from shared.learning.specs import LearnerSpec
from shared.progress import track

INDEPENDENT = (0, 2)
"""Two references whose halves have nothing to do with each other."""
SAME = 0.93
"""A closeness from which no further family is tried."""
CLOSE = 0.7
"""Below this, references learn too differently for their silence to mean much."""
FAMILIES_TUNED = 3
MAX_SVM_ROWS = 10_000
_PENALTIES = (0.01, 0.03, 0.1, 0.3, 1, 3, 10, 30, 100, 300, 1000, 10_000)
LADDERS: dict[str, dict[str, tuple[Any, ...]]] = {
    "random-forest": {
        "min_leaf": (1, 2, 3, 5, 10, 20, 50),
        "depth": (3, 5, 7, 10, 14, 20, None),
        "trees": (10, 20, 50, 100, 200),
    },
    "boosted-trees": {
        "rounds": (25, 50, 70, 100, 150, 250, 500, 1000),
        "depth": (1, 2, 3, 4, 6, 8, 12, 30),
        "min_leaf": (1, 2, 5, 10, 20, 50),
        "rate": (0.03, 0.05, 0.1, 0.2, 0.3, 0.5),
        "l2": (0, 1, 3, 10),
    },
    "knn": {"neighbours": (1, 3, 5, 10, 20, 50)},
    "svm": {"c": _PENALTIES},
    "logistic-regression": {"c": _PENALTIES},
    "tf-idf": {"c": _PENALTIES, "ngrams": (1, 2)},
    "head": {"c": _PENALTIES, "scaling": ("unit", "centred", "none")},
}
_RECIPE_LADDERS: dict[str, tuple[Any, ...]] = {
    "epochs": (None, 50, 150),
    "augmentation": ("none", "standard"),
}


@dataclass(frozen=True)
class Family:
    """Where a search starts."""

    spec: LearnerSpec
    known: frozenset[str] = frozenset()
    """Settings that the search leaves alone."""


@dataclass(frozen=True)
class Likeness:
    error: float
    """The energy score, which the target's own learner makes least on average."""
    closeness: float
    """1 if the target lies as far from two references as they do from each other."""


def likeness(target: TargetOutputs, bench: ReferenceBench, two: Sequence[Reference]) -> Likeness:
    inputs = AttackInputs(bench.audit_set, TargetOutputs(target.views[:1], target.noise), two)
    # Saturated scores would otherwise outweigh all the rest.
    own, theirs = np.arcsinh(inputs.target[0, 0]), np.arcsinh(inputs.served[:, 0, 0])
    apart, between = np.abs(theirs - own).mean(), np.abs(theirs[0] - theirs[1]).mean()
    nearer, further = sorted([apart + 1e-9, between + 1e-9])
    return Likeness(float(apart - between / 2), float(nearer / further))


def families_for(kind: str, rows: int, encoders: Sequence[str]) -> list[Family]:
    """The kinds of model that people deploy on this input, with the slow network last."""
    kinds: list[Any] = [Head(encoder=name) for name in encoders]
    if kind == "table":
        kinds = [RandomForest(), BoostedTrees(), LogisticRegression(), Knn()]
        kinds += [Svm()] if rows <= MAX_SVM_ROWS else []
    elif kind == "text":
        kinds = [TfIdf(), *kinds]
    return [Family(LearnerSpec(network=each)) for each in (*kinds, None)]


@dataclass
class Search:
    """Tries each family once, then walks the best ones along their settings' ladders."""

    bench: ReferenceBench
    target: TargetOutputs
    encoders: EncoderCache
    seconds: float
    """What is left for tuning. Each family is tried whatever that takes."""
    tried: dict[LearnerSpec, Likeness] = field(default_factory=dict)

    @property
    def best(self) -> LearnerSpec:
        if not self.tried:
            raise InputError("No reference model can learn from so few rows; set references = 0.")
        return min(self.tried, key=lambda spec: self.tried[spec].error)

    def run(self, families: Sequence[Family]) -> None:
        quick, slow = families[:-1], families[-1:]
        with track("Choosing reference models", len(families)) as advance:
            self._tune_best(quick, advance)
            if not self._has_reached(SAME):
                self._tune_best(slow, advance)

    def is_close_after(self, family: Family) -> bool:
        with track("Tuning reference models", 1) as advance:
            self._tune_best([family], advance)
        return self._has_reached(CLOSE)

    def _tune_best(self, families: Sequence[Family], advance: Callable[[int], None]) -> None:
        errors = {}
        for family in families:
            if not self._has_reached(SAME):
                errors[family] = self._error(family.spec)
            advance(1)
        for rank, family in enumerate(sorted(errors, key=errors.__getitem__)[:FAMILIES_TUNED]):
            if rank == 0 or not self._has_reached(SAME):
                self._tune(family)

    def _has_reached(self, closeness: float) -> bool:
        return bool(self.tried) and self.tried[self.best].closeness >= closeness

    def _tune(self, family: Family) -> None:
        best, earlier = family.spec, None
        while best != earlier:
            earlier = best
            for name in [name for name in _ladders(best) if name not in family.known]:
                for direction in (1, -1):
                    for spec in _along(best, name, direction):
                        if self.seconds <= 0 or self._error(spec) >= self._error(best):
                            break
                        best = spec
        # A linear model's scores vary so little that the ladder's steps are too coarse for it.
        for factor in (1.5, 1.2) if hasattr(best.network, "c") else ():
            if self.seconds > 0:
                nearby = (_with_penalty(best, step) for step in (factor, 1 / factor))
                best = min([best, *nearby], key=self._error)

    def _error(self, spec: LearnerSpec) -> float:
        if spec not in self.tried:
            learner = spec.learner(self.bench.audit_set.task.inputs, self.encoders)
            jobs = [self.bench.job(learner, number) for number in INDEPENDENT]
            try:
                two = [job.reference() for job in jobs]
            except TooFewRows:  # Such as an SVM with one row of a class.
                return np.inf
            self.tried[spec] = likeness(self.target, self.bench, two)
            self.seconds -= sum(job.seconds for job in jobs)
        return self.tried[spec].error


def _ladders(spec: LearnerSpec) -> dict[str, tuple[Any, ...]]:
    return LADDERS[spec.network.kind] if spec.network else _RECIPE_LADDERS


def _along(spec: LearnerSpec, name: str, direction: int) -> Iterator[LearnerSpec]:
    part, ladder = "network" if spec.network else "recipe", _ladders(spec)[name]
    settings = getattr(spec, part)
    for value in ladder[ladder.index(getattr(settings, name)) :: direction][1:]:
        yield spec.replace(**{part: settings.replace(**{name: value})})


def _with_penalty(spec: LearnerSpec, factor: float) -> LearnerSpec:
    settings: Any = spec.network
    return spec.replace(network=settings.replace(c=float(f"{settings.c * factor:.2g}")))
