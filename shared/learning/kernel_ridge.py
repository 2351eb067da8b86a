"""Kernel ridge regression. One eigendecomposition gives every leave-one-out error exactly."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shared.modalities import Inputs
from shared.models.feature_maps import FeatureMap, similarities
from shared.models.terms import KernelTerm, kernel
from shared.protocols.answers import Floats

SHARPNESS = (0.0, 1.0)
PENALTIES = np.logspace(-4, 1, 8)
MAX_SUPPORT = 2000
"""Further rows are fitted but not kept (Nyström's method), so that time grows linearly."""


@dataclass(frozen=True)
class KernelFits:
    """One fit for each kernel and each kind of target."""

    term: KernelTerm
    """Its coefficients are `[kernels, targets, support rows, classes]`."""
    held_out: Floats
    """`[fits, rows, classes]`: each row as predicted without it."""

    def weighted(self, weights: Floats) -> KernelTerm:
        each = self.term.coefficients
        summed = np.einsum("kt,ktsc->ksc", weights.reshape(each.shape[:2]), each)
        return KernelTerm(self.term.features, self.term.support, self.term.sharpness, summed)


def fit_kernels(
    features: FeatureMap, inputs: Inputs, targets: Sequence[Floats], rng: np.random.Generator
) -> KernelFits:
    vectors = features(inputs)
    kept = np.sort(rng.permutation(len(inputs))[:MAX_SUPPORT])
    cosines = similarities(vectors, vectors[kept])
    coefficients, held_out = [], []
    for sharpness in SHARPNESS:
        values, basis, to_support = _spectrum(kernel(cosines, sharpness), kept)
        fits = [_best_ridge(values, basis, target) for target in targets]
        coefficients.append([to_support @ weights for weights, _ in fits])
        held_out += [predicted for _, predicted in fits]
    term = KernelTerm(
        features, vectors[kept], np.array(SHARPNESS, np.float32), np.array(coefficients, np.float32)
    )
    return KernelFits(term, np.array(held_out, np.float32))


def _spectrum(gram: Floats, kept: NDArray[Any]) -> tuple[NDArray[Any], ...]:
    """The kernel's eigenvalues and vectors, and the map from those to coefficients."""
    values, basis = _eigen(gram[kept])
    if len(kept) == len(gram):
        return values, basis, basis
    whitening = basis / np.sqrt(values)
    projected = gram @ whitening
    values, rotation = _eigen(projected.T @ projected)
    return values, projected @ rotation / np.sqrt(values), whitening @ rotation * np.sqrt(values)


def _eigen(matrix: NDArray[Any]) -> tuple[NDArray[Any], NDArray[Any]]:
    values, vectors = np.linalg.eigh(matrix.astype(np.float64))
    real = values > 1e-8 * values[-1]
    return values[real], vectors[:, real]


def _best_ridge(
    values: NDArray[Any], basis: NDArray[Any], target: Floats
) -> tuple[NDArray[Any], NDArray[Any]]:
    projected, squares, fits = basis.T @ target, np.square(basis), []
    for penalty in PENALTIES:
        kept = values / (values + penalty)
        errors = (target - basis @ (kept[:, None] * projected)) / (1 - squares @ kept)[:, None]
        fits.append((np.square(errors).mean(), penalty, target - errors))
    _, penalty, held_out = min(fits, key=lambda fit: fit[0])
    return projected / (values + penalty)[:, None], held_out
