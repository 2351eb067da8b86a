"""The control without an API: a labeller who gives each pool row its true class."""

import numpy as np

from mexmi_lab.preparation.truth import Truth
from shared.modalities import Inputs
from shared.protocols.answers import Answers


class Labeller:
    """Answers in a service's place, about the pool's members and non-members."""

    def __init__(self, truth: Truth) -> None:
        self._spec = truth.record.task.inputs
        names = [self._spec.fingerprints(x) for x in (truth.victim_inputs, truth.spare_inputs)]
        labels = np.concatenate([truth.victim_labels, truth.spare_labels])
        self._label_of = dict(zip(np.concatenate(names).tolist(), labels.tolist(), strict=True))

    def batch_rows(self, inputs: Inputs) -> int:
        return len(inputs)

    def ask(self, inputs: Inputs, idempotency_key: str) -> Answers:
        names = self._spec.fingerprints(inputs).tolist()
        return Answers.of_labels(np.array([self._label_of[name] for name in names]))
