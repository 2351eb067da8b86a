"""One input's answer in a JSON reply, in any of the shapes that services give it."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from shared.errors import IoSpecError
from shared.modalities.task import Task
from shared.protocols.answers import Answers
from shared.protocols.io_spec import Wire
from shared.protocols.scores import as_probabilities
from shared.spelling import label_key

LABEL_FIELDS = (
    *("predicted_label", "predict_label", "predict_result", "predictioncol"),  # ModelArts'.
    *("label", "class", "predicted_class", "class_name", "prediction"),
    *("labels", "classes", "displayNames"),
)
SCORE_FIELDS = (
    *("scores", "probabilities", "probs", "proba", "confidences"),
    *("score", "probability", "prob", "confidence"),
)


class ReplyReader:
    """Classes are matched by name, since many replies are sorted by score."""

    def __init__(self, classes: Sequence[str], wire: Wire) -> None:
        self._wire, self._count = wire, len(classes)
        self._numbers = {label_key(name): number for number, name in enumerate(classes)}
        if not any(re.fullmatch(r"-?\d+", key) for key in self._numbers):
            self._numbers |= {str(number): number for number in range(len(classes))}
        self._numbers = {f"label_{n}": n for n in range(len(classes))} | self._numbers
        self._exact = {name: number for number, name in enumerate(classes)}

    def read(self, item: Any) -> Answers:
        label, scores = self._parts(item)
        ranked = sorted(scores, key=lambda number: -scores[number])
        if label is not None:
            ranked = [label, *(number for number in ranked if number != label)]
        unlisted = max(scores.values(), default=1.0)
        values = [scores.get(number, unlisted) for number in ranked]
        return Answers(np.array([ranked], np.int32), np.array([values], np.float32))

    def _parts(self, item: Any) -> tuple[int | None, dict[int, float]]:
        """The label, if it is given apart, and each class's score."""
        if isinstance(item, Mapping):
            return self._fields(item)
        if (
            isinstance(item, float)
            and self._count == 2
            and not (item.is_integer() and self.find(item) is not None)
        ):
            return None, self._dense([item])
        if not isinstance(item, list):
            return self.number(item), {}
        if item and all(is_pair(each, len(item)) for each in item):
            return None, {self.number(name): float(score) for name, score in item}
        if len(item) == 1:
            return self._parts(item[0])
        if item and all(isinstance(each, Mapping) for each in item):
            pairs = (self._label_and_score(each) for each in item)
            return None, {self.number(name): float(score) for name, score in pairs}
        return None, self._dense(item)

    def _fields(self, item: Mapping[str, Any]) -> tuple[int | None, dict[int, float]]:
        if item and all(self.find(name) is not None for name in item):
            return None, {self.number(name): float(score) for name, score in item.items()}
        label, score = self._label_and_score(item)
        if label is None and score is None:
            if len(item) == 1 and not self._wire.output_name:
                return self._parts(*item.values())
            known = ", ".join(f"{name!r:.40}" for name in list(item)[:10])
            raise IoSpecError(
                f"name the label's field among {known} with --output-name, or the scores' with "
                "--score-name"
            )
        if score is None or score == []:
            return self._parts(label)
        if isinstance(label, list) and isinstance(score, list):
            return None, {self.number(n): float(s) for n, s in zip(label, score, strict=True)}
        if label is None:
            return None, self._scores(score)
        number = self.number(label)
        if isinstance(score, list | Mapping):
            return number, self._scores(score)
        # With two classes it may be the label's score or the second's, and this suits both.
        return number, {
            number: max(float(score), 1 - float(score)) if self._count == 2 else float(score)
        }

    def _scores(self, given: Any) -> dict[int, float]:
        return self._parts(given)[1] if isinstance(given, list | Mapping) else self._dense([given])

    def _label_and_score(self, item: Mapping[str, Any]) -> tuple[Any, Any]:
        labels, scores = self.fields_in(item)
        return item[labels[0]] if labels else None, item[scores[0]] if scores else None

    def fields_in(self, item: Mapping[str, Any]) -> tuple[list[str], list[str]]:
        """Those that hold labels, and those that hold scores. The first of each is read."""
        named = (self._wire.output_name, LABEL_FIELDS), (self._wire.score_name, SCORE_FIELDS)
        labels, scores = (
            [field for field in dict.fromkeys([stated or "", *usual]) if field in item]
            if not stated or stated in item
            else []
            for stated, usual in named
        )
        return labels, scores

    def _dense(self, scores: list[Any]) -> dict[int, float]:
        if max(len(scores), 2) != self._count or not scores:
            raise ValueError(f"it has {len(scores)} scores for {self._count} classes")
        found = as_probabilities(np.array([scores], float), self._wire.outputs)
        return dict(enumerate(found[0].tolist()))

    def find(self, name: Any) -> int | None:
        number = self._exact.get(str(name))
        return self._numbers.get(label_key(name)) if number is None else number

    def number(self, name: Any) -> int:
        if (number := self.find(name)) is None:
            raise IoSpecError(
                f"{str(name)!r:.60} is not one of the classes; give the service's names for "
                "them, in the order of the data's numbers, with --classes"
            )
        return number


def is_pair(item: Any, among: int) -> bool:
    """A lone `[0, 1]` is a row of two scores."""
    if not (isinstance(item, list) and len(item) == 2):
        return False
    return isinstance(item[0], str) or (among > 1 and isinstance(item[0], int))


def checked(answers: Answers, rows: int, task: Task) -> Answers:
    if len(answers) != rows or answers.labels.size == 0:
        raise ValueError(f"it does not answer each of the {rows} inputs")
    if answers.labels.min() < 0 or answers.labels.max() >= len(task.classes):
        raise ValueError(f"a label lies outside the pool's {len(task.classes)} classes")
    if not ((answers.scores >= 0) & (answers.scores <= 1.001)).all():
        raise IoSpecError(
            "its scores are not probabilities; pass --outputs logits if they are those"
        )
    return answers
