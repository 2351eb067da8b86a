"""Catches a model that is fed or read wrongly, from a few labelled rows."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import optimize, stats

from shared.errors import InputError
from shared.modalities import Inputs
from shared.models.bundle import Bundle
from shared.models.runtimes import ImportedOnnx
from shared.models.runtimes.imported import PixelFeed
from shared.protocols.answers import Indices
from shared.randomness import stream

ROWS = 200
_IMAGENET = {"mean": (0.485, 0.456, 0.406), "std": (0.229, 0.224, 0.225)}


def in_checking_order(labels: Indices) -> Indices:
    """Row numbers, shuffled, with the classes taking turns so that rare ones are checked too."""
    shuffled = stream(0, "preflight").permutation(len(labels))
    grouped = shuffled[np.argsort(labels[shuffled], kind="stable")]
    turns = np.arange(len(labels)) - np.searchsorted(labels[grouped], labels[grouped])
    # Two at a time, so that each half of the rows meets every class.
    return grouped[np.argsort(turns // 2, kind="stable")]


def check_model(model: Bundle, inputs: Inputs, labels: Indices) -> float:
    """Return the accuracy on these rows, unless another reading of the model is clearly better."""
    found = probe(model, inputs)
    predicted, runtime = found.argmax(axis=1), model.record.runtime
    if isinstance(runtime, ImportedOnnx) and isinstance(runtime.inputs, PixelFeed):
        rivals = {
            options: runtime.replace(inputs=pixels).load(model.folder, model.task, 1)
            for options, pixels in _other_scalings(runtime.inputs, inputs.shape[3])
        }
        right = {
            options: np.concatenate(
                [run(inputs[at : at + 32]) for at in range(0, len(inputs), 32)]
            ).argmax(axis=1)
            == labels
            for options, run in rivals.items()
        }
        best = max(right, key=lambda options: right[options].sum())
        if _is_clearly_better(right[best], predicted == labels):
            raise InputError(
                f"The model gets {np.mean(predicted == labels):.0%} of {len(labels)} rows right, "
                f"but {right[best].mean():.0%} with {best}; import it again with the right scaling."
            )
    return check_labels(predicted, labels, model.task.classes)


def probe(model: Bundle, inputs: Inputs) -> NDArray[Any]:
    """The model's outputs, which must be probabilities over its classes."""
    try:
        found = model.probabilities(inputs)
    except Exception as error:  # ONNX Runtime's errors share no narrower base.
        raise InputError(f"The model cannot run on these inputs: {error}") from None
    if not np.isfinite(found).all():
        raise InputError("The model gives scores that are not numbers, perhaps for missing values.")
    if found.min() < -1e-4 or not np.allclose(found.sum(axis=1), 1, atol=0.02):
        raise InputError(
            "The model's outputs are not probabilities; import it with --outputs logits."
        )
    return found


def check_labels(predicted: Indices, labels: Indices, classes: tuple[str, ...]) -> float:
    right, renamed = predicted == labels, np.empty_like(predicted)
    # An order found on one half is judged on the other, or many classes would fit any rows.
    for half in (0, 1):
        renamed[1 - half :: 2] = _best_order(predicted[half::2], labels[half::2], len(classes))[
            predicted[1 - half :: 2]
        ]
    if _is_clearly_better(renamed == labels, right):
        order = _best_order(predicted, labels, len(classes))
        worst = np.bincount(predicted[(order[predicted] == labels) & ~right]).argmax()
        raise InputError(
            f"The classes seem to be in the wrong order: what is called '{classes[worst]}' is "
            f"mostly '{classes[order[worst]]}', and reordering raises accuracy from "
            f"{right.mean():.0%} to "
            f"{np.mean(renamed == labels):.0%}."
        )
    shares = (np.bincount(each, minlength=len(classes)) / len(each) for each in (predicted, labels))
    chance = float(np.dot(*shares))
    lucky = stats.binom.sf(right.sum() - 1, len(labels), min(chance, 1)) > 0.05
    # With few rows, or nearly all of one class, even a good model could not prove itself.
    if lucky and chance ** len(labels) < 1e-9:
        raise InputError(
            f"The model gets {right.mean():.0%} of {len(labels)} rows right, no better than "
            "guessing; check its scaling, its columns and the labels."
        )
    return float(right.mean())


def _best_order(predicted: Indices, labels: Indices, classes: int) -> Indices:
    confusion = 0.5 * np.eye(classes)  # A class stays itself unless the rows say otherwise.
    np.add.at(confusion, (predicted, labels), 1)
    return np.asarray(optimize.linear_sum_assignment(confusion, maximize=True)[1])


def _is_clearly_better(rival: NDArray[np.bool_], own: NDArray[np.bool_]) -> bool:
    wins, losses = int((rival & ~own).sum()), int((own & ~rival).sum())
    return wins - losses > 0.05 * len(own) and stats.binom.sf(wins - 1, wins + losses, 0.5) < 0.002


def _other_scalings(own: PixelFeed, channels: int) -> Iterator[tuple[str, PixelFeed]]:
    plain = own.replace(scale=1, mean=(0,), std=(1,))
    yield "--scale 255", plain.replace(scale=255)
    if own.dtype.startswith("float"):
        yield "--scale 1", plain
        yield "--scale 1 --mean 0.5 --std 0.5", plain.replace(mean=(0.5,), std=(0.5,))
        if channels == 3:
            yield "ImageNet's --mean and --std", plain.replace(**_IMAGENET)
    if channels == 3:
        yield "the other setting of --bgr", own.replace(bgr=not own.bgr)
