"""A service's answer to one input, with the scores that a policy lets through in their place."""

import math
from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Any

from shared.protocols.io_spec import Wire
from shared.protocols.replies import ReplyReader, is_pair
from shared.spelling import label_key

OTHER_SCORES = ("logits", "log_probs", "decision_function", "raw_scores")
"""Fields that would give the true scores away, and are left out."""
_LEAD = 1e-6


class Rewriter:
    """Mirrors `ReplyReader`. A hidden class scores zero, or is left out of a partial list."""

    def __init__(
        self,
        reader: ReplyReader,
        classes: Sequence[str],
        wire: Wire,
        labels: Sequence[int],
        scores: Sequence[float],
    ) -> None:
        self._reader, self._classes, self._wire = reader, classes, wire
        self._best = labels[0]
        # As decimals, since widening 0.912 from float32 would give 0.9120000005.
        self._served = dict(zip(labels, (float(f"{s:.7g}") for s in scores), strict=True))
        if len(scores) > 1 and scores[0] <= scores[1]:  # A client may take the greatest.
            self._served[self._best] += _LEAD

    def item(self, item: Any) -> Any:
        if isinstance(item, Mapping):
            return self._fields(item)
        if isinstance(item, float) and len(self._classes) == 2 and not self._is_label(item):
            return self.dense(1)[0]
        if not isinstance(item, list):
            return self.label(item)
        if item and all(is_pair(each, len(item)) for each in item):
            listed = self.arranged([name for name, _ in item], [score for _, score in item])
            return [[name, _like(item[at][1], score)] for at, name, score in listed]
        if len(item) == 1:
            return [self.item(item[0])]
        if item and all(isinstance(each, Mapping) for each in item):
            return self._objects(item)
        return self.dense(len(item))

    def label(self, written: Any) -> Any:
        """The served label, spelt in the way that the service spelt its own."""
        return self._spelt(self._best, written)

    def dense(self, width: int) -> list[float]:
        """In the classes' order. A single score is the second class's."""
        scores = [self._served.get(number, 0.0) for number in range(len(self._classes))]
        if len(scores) == 2 and len(self._served) == 1:
            scores[1 - self._best] = round(1 - scores[self._best], 9)
        if self._wire.outputs != "logits":
            return scores[-width:]
        logits = [math.log(max(score, 1e-9)) for score in scores]
        return logits if width > 1 else [logits[1] - logits[0]]

    def arranged(
        self, names: Sequence[Any], scores: Sequence[Any], keep_width: bool = False
    ) -> list[tuple[int, Any, float]]:
        """Each class's old position, name and served score. No hidden rank shows in the order."""
        at = {self._reader.number(name): position for position, name in enumerate(names)}
        shown = [number for number in self._served if number in at]
        hidden = sorted(at.keys() - set(shown))
        if len(at) < len(self._classes):
            spare = sorted(set(range(len(self._classes))) - set(shown))
            order = (shown or [self._best]) + (spare if keep_width else [])
        elif all(float(a) >= float(b) for a, b in pairwise(scores)):
            order = shown + hidden
        else:
            order = list(at)
        return [
            (at.get(n, 0), names[at[n]] if n in at else self._spelt(n, names[0]), self._score(n))
            for n in order[: len(names)]
        ]

    def single(self, label: Any, score: Any) -> Any:
        """With two classes it may be the label's score, or the second's."""
        is_seconds = (
            len(self._classes) == 2 and self._reader.number(label) == 0 and float(score) < 0.5
        )
        return _like(score, self.dense(1)[0] if is_seconds else self._score(self._best))

    def _spelt(self, number: int, example: Any) -> Any:
        if (own := self._reader.number(example)) == number:
            return example
        is_named = label_key(example) == label_key(self._classes[own])
        if isinstance(example, str):
            return (
                self._classes[number] if is_named else f"{example.removesuffix(str(own))}{number}"
            )
        return type(example)(int(label_key(self._classes[number])) if is_named else number)

    def _score(self, number: int) -> float:
        return self._served.get(number, 0.0)

    def _is_label(self, value: float) -> bool:
        return value.is_integer() and self._reader.find(value) is not None

    def _fields(self, item: Mapping[str, Any]) -> dict[str, Any]:
        if item and all(self._reader.find(name) is not None for name in item):
            return {name: score for _, name, score in self.arranged([*item], [*item.values()])}
        labels, scores = self._reader.fields_in(item)
        if not (labels or scores):
            return {name: self.item(value) for name, value in item.items()}
        kept = {name: value for name, value in item.items() if name not in OTHER_SCORES}
        label = item[labels[0]] if labels else None
        if scores and isinstance(label, list) and isinstance(item[scores[0]], list):
            return self._parallel(kept | {scores[0]: item[scores[0]]}, labels[0], scores)
        for name in (name for name in scores if item[name] not in (None, [])):
            if label is None or isinstance(item[name], list | Mapping):
                is_one = not isinstance(item[name], list | Mapping)
                kept[name] = self.dense(1)[0] if is_one else self.item(item[name])
            else:
                kept[name] = self.single(label, item[name])
        for name in labels:
            if isinstance(item[name], list | Mapping) or not scores:
                kept[name] = self.item(item[name]) if name == labels[0] else item[name]
            elif self._reader.find(item[name]) is not None:
                kept[name] = self.label(item[name])
        return kept

    def _parallel(self, item: dict[str, Any], names: str, scores: list[str]) -> dict[str, Any]:
        """Every list as long as the classes' is reordered with it, such as Vertex AI's ids."""
        listed, width = self.arranged(item[names], item[scores[0]]), len(item[names])
        for field, values in item.items():
            if field in scores:
                item[field] = [score for *_, score in listed]
            elif isinstance(values, list) and len(values) == width:
                item[field] = [values[at] for at, *_ in listed]
        return item | {names: [name for _, name, _ in listed]}

    def _objects(self, items: list[Mapping[str, Any]]) -> list[dict[str, Any]]:
        (label, *_), scores = self._reader.fields_in(items[0])
        listed = self.arranged([each[label] for each in items], [each[scores[0]] for each in items])
        return [
            {field: value for field, value in items[at].items() if field not in OTHER_SCORES}
            | {label: name}
            | dict.fromkeys(scores, score)
            for at, name, score in listed
        ]


def _like(written: Any, score: float) -> Any:
    """ModelArts services often write scores as strings."""
    return f"{score:g}" if isinstance(written, str) else score
