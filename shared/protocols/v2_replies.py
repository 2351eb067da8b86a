"""The answers in a V2 reply's tensors, however the service has laid them out."""

from dataclasses import dataclass

import numpy as np

from shared.errors import IoSpecError
from shared.modalities.task import Task
from shared.protocols import tensors
from shared.protocols.answers import Answers, Floats
from shared.protocols.io_spec import Wire
from shared.protocols.replies import ReplyReader
from shared.protocols.scores import as_probabilities


@dataclass(frozen=True)
class TensorReader:
    task: Task
    wire: Wire

    def read(self, outputs: tensors.Tensors, rows: int) -> Answers:
        """Top-k answers have labels and scores, dense ones scores, and label-only ones labels."""
        columns = {name: values.reshape(rows, -1) for name, values in outputs.items()}
        label_name, score_name = self.names_in(columns)
        labels = [columns[label_name]] if label_name else []
        scores = [self._probabilities(columns[score_name].astype(np.float32))] if score_name else []
        classes = self.task.classes
        if labels and labels[0].dtype == object:
            number = ReplyReader(classes, self.wire).number
            labels = [np.array([[number(name) for name in row] for row in labels[0]])]
        if not scores:
            return Answers(
                labels[0].astype(np.int32), np.ones(labels[0].shape, np.float32)
            ).label_only()
        (found,) = scores
        if labels and labels[0].shape == found.shape:
            if found.shape[1] == 1 and len(classes) == 2:
                # It may be the label's score or the second class's, and this is right for both.
                found = np.maximum(found, 1 - found)
            return Answers(labels[0].astype(np.int32), found).best_first()
        if max(found.shape[1], 2) != len(classes):
            raise ValueError(f"it has {found.shape[1]} scores for {len(classes)} classes")
        return Answers.best_of(as_probabilities(found, "probabilities"), len(classes))

    def names_in(self, columns: tensors.Tensors) -> tuple[str | None, str | None]:
        """Of the output that holds labels, and of the one that holds scores."""
        kept = columns
        if (named := columns.get(self.wire.output_name or "")) is not None:
            kept = {
                name: values
                for name, values in columns.items()
                if values is named
                or (values.shape == named.shape and named.dtype.kind == "f" != values.dtype.kind)
            }
        scores = [name for name, values in kept.items() if values.dtype.kind == "f"]
        labels = [name for name in kept if name not in scores]
        if scores[1:] or labels[1:]:
            raise IoSpecError(
                f"it is unclear which of {', '.join(columns)} holds the answer; pass --output-name"
            )
        return next(iter(labels), None), next(iter(scores), None)

    def _probabilities(self, scores: Floats) -> Floats:
        if self.wire.outputs != "logits":
            return scores
        rows, width = scores.shape
        if width != len(self.task.classes) and (width, len(self.task.classes)) != (1, 2):
            raise ValueError("logits for only some of the classes do not give probabilities")
        in_range = scores.min() >= 0 and scores.max() <= 1
        if in_range and (np.allclose(scores.sum(axis=1), 1, 0, 1e-5) if width > 1 else rows >= 20):
            raise ValueError("its scores are probabilities, not the logits that were stated")
        return as_probabilities(scores, "logits")[:, -width:]
