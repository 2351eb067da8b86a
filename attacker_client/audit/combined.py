"""Our attack. Each reference plays the victim, and a classifier learns what membership looks like.

It reads all views, with rounded scores as intervals, beside what the other references make of the
record when they are trained with it and without it.
"""

import numpy as np
from scipy.special import expit

from attacker_client.audit.signals import AttackInputs, Scores

MAX_EXAMPLES = 200_000
MAX_ROTATIONS = 4
_LEAST_DEVIATION = 0.05


def combined(inputs: AttackInputs, labels_only: bool = False) -> Scores:
    from sklearn.ensemble import HistGradientBoostingClassifier

    target, served = inputs.target, inputs.served
    if labels_only:  # Correctness stands in for the logit.
        target, served = target[[1, 1]], served[:, [1, 1]]
    count, candidates = inputs.inside.shape
    pairs = min(count // 2, max(MAX_EXAMPLES // (2 * candidates), 2))
    # A model's own pair is left out, since its other half would give membership away.
    contexts = [_Context(inputs, served, np.arange(count) // 2 != pair) for pair in range(pairs)]
    examples = [contexts[model // 2].features(served[model]) for model in range(2 * pairs)]
    classifier = HistGradientBoostingClassifier(
        max_iter=120,
        max_leaf_nodes=12,
        min_samples_leaf=max(pairs * candidates // 400, 10),
        early_stopping=False,
        random_state=0,
    )
    classifier.fit(np.concatenate(examples), inputs.inside[: 2 * pairs].ravel())
    votes = [classifier.decision_function(c.features(target)) for c in contexts[:MAX_ROTATIONS]]
    return np.asarray(np.mean(votes, axis=0))


class _Context:
    """For each candidate, statistics of some references that were and were not trained on it."""

    def __init__(self, inputs: AttackInputs, served: Scores, chosen: Scores) -> None:
        sides = inputs.inside[chosen], ~inputs.inside[chosen]
        logits, undefended = served[chosen, 0].mean(axis=1), inputs.undefended[chosen]
        self._means = [logits.mean(axis=0, where=side) for side in sides]
        self._deviations = [logits.std(axis=0, where=side) + _LEAST_DEVIATION for side in sides]
        self._probabilities = [expit(logits).mean(axis=0, where=side) for side in sides]
        self._undefended = [undefended.mean(axis=0, where=side) for side in sides]

    def features(self, signals: Scores) -> Scores:
        logits, correct = signals
        logit = logits.mean(axis=0)
        columns = [logit, logits[0], logits.min(axis=0), correct.mean(axis=0), *self._deviations]
        pairs = self._means, self._undefended, self._probabilities
        for own, (inside, outside) in zip((logit, logit, expit(logit)), pairs, strict=True):
            gaps = [own - outside, own - inside, own - (inside + outside) / 2]
            columns += [inside, outside, inside - outside, *gaps]
        z_in, z_out = (logit - np.array(self._means)) / np.array(self._deviations)
        ratio = expit(logit) / (sum(self._probabilities) + 1e-9)
        return np.column_stack([*columns, z_in, z_out, z_out**2 - z_in**2, ratio]).astype("f")
