"""The membership attacks. Each gives every candidate a score; higher means more likely a member."""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from attacker_client.audit.audit_set import AuditSet
from attacker_client.audit.ml_leaks import TOLERANCE
from attacker_client.audit.references import Reference
from attacker_client.audit.targets import TargetOutputs
from attacker_client.scorers.shadow import top_three
from attacker_client.scorers.unsupervised import judge_by_threshold
from shared.learning.targets import decimals_of, imputed
from shared.protocols.answers import Answers, Floats

Scores = NDArray[Any]

RMIA_A = 0.3
SHADOW_ROWS = 10_000
_TINY = 1e-30


@dataclass(frozen=True)
class MembershipScores:
    scores: Scores
    is_member: NDArray[np.bool_] | None = None
    """Only from attacks that bring a threshold of their own."""


@dataclass(frozen=True)
class AttackInputs:
    """All that an attack may read."""

    audit_set: AuditSet
    target_outputs: TargetOutputs
    references: Sequence[Reference]

    @property
    def labels(self) -> NDArray[Any]:
        return self.audit_set.labels[: self.audit_set.candidates]

    @property
    def answers(self) -> Answers:
        return self.target_outputs.views[0][: self.audit_set.candidates]

    @property
    def classes(self) -> int:
        return len(self.audit_set.task.classes)

    @cached_property
    def decimals(self) -> int:
        return decimals_of(self.target_outputs.views[0])

    @cached_property
    def inside(self) -> NDArray[np.bool_]:
        return np.array([reference.inside for reference in self.references])

    def as_served(self, probabilities: Floats) -> Answers:
        """A reference's outputs, cut down as the target's were seen to be."""
        seen, own = self.answers, probabilities[: self.audit_set.candidates]
        return Answers.served(own, seen.labels.shape[1], self.decimals, seen.are_labels_only)

    def true_class(self, probabilities: Floats) -> Scores:
        rows = np.arange(len(probabilities))
        return probabilities[rows, self.audit_set.labels[rows]].astype(np.float64)

    def logit(self, probabilities: Floats) -> Scores:
        """Of the true class. Summing the others keeps the precision that 1 − p would lose."""
        probabilities = probabilities[: self.audit_set.candidates]
        is_true = np.arange(self.classes) == self.labels[:, None]
        others = np.where(is_true, 0, probabilities).sum(axis=1, dtype=np.float64)
        return np.asarray(np.log((self.true_class(probabilities) + 1e-9) / (others + 1e-9)))

    def served_logit(self, answers: Answers) -> Scores:
        return self.logit(
            imputed(answers[: self.audit_set.candidates], self.classes, self.decimals)
        )


def top_probability(inputs: AttackInputs) -> MembershipScores:
    """ML-Leaks' adversary 3: a member is surer than nine in ten random inputs."""
    found = judge_by_threshold(
        inputs.answers.scores[:, 0], inputs.target_outputs.noise.scores[:, 0], TOLERANCE
    )
    return MembershipScores(found.scores, found.is_member)


def shadow(inputs: AttackInputs) -> MembershipScores:
    """ML-Leaks' adversary 1: a small network reads the three highest scores."""
    from sklearn.neural_network import MLPClassifier

    model = inputs.references[0]
    seen = top_three(inputs.as_served(model.views[0]).scores)[:SHADOW_ROWS]
    with warnings.catch_warnings(action="ignore"):  # It need not converge to be of use.
        classifier = MLPClassifier((64,), learning_rate_init=0.01, max_iter=50, random_state=0)
        classifier.fit(seen, model.inside[:SHADOW_ROWS])
    scores = classifier.predict_proba(top_three(inputs.answers.scores))[:, 1]
    return MembershipScores(scores, scores > 0.5)


def loss(inputs: AttackInputs) -> MembershipScores:
    return MembershipScores(np.log(inputs.true_class(inputs.answers.dense(inputs.classes)) + _TINY))


def modified_entropy(inputs: AttackInputs) -> MembershipScores:
    """Song and Mittal 2021."""
    served = inputs.answers.dense(inputs.classes).astype(np.float64)
    wrong = np.where(np.arange(inputs.classes) == inputs.labels[:, None], 1 - served, served)
    return MembershipScores((wrong * np.log(np.maximum(1 - wrong, _TINY))).sum(axis=1))


def correctness(inputs: AttackInputs) -> MembershipScores:
    correct = inputs.answers.labels[:, 0] == inputs.labels
    return MembershipScores(correct.astype(float), correct)


def _lira(inputs: AttackInputs, trained_on: bool) -> tuple[Scores, float]:
    """The target's distance from the references on one side, in their shared deviations."""
    logits = np.array(
        [inputs.served_logit(inputs.as_served(r.views[0])) for r in inputs.references]
    )
    side = inputs.inside == trained_on
    means, count = logits.mean(axis=0, where=side), len(logits) // 2
    # One model a side says nothing of a record's own variance, so that across records stands in.
    variance = (
        np.square(logits - means).mean(where=side) * count / (count - 1)
        if count > 1
        else means.var()
    )
    deviation = max(float(np.sqrt(variance)), 1e-6)
    return (inputs.served_logit(inputs.answers) - means) / deviation, deviation


def lira_offline(inputs: AttackInputs) -> MembershipScores:
    """Carlini et al. 2022, with variances shared across records."""
    return MembershipScores(_lira(inputs, False)[0])


def lira_online(inputs: AttackInputs) -> MembershipScores:
    (inside, narrow), (outside, wide) = _lira(inputs, True), _lira(inputs, False)
    return MembershipScores((outside**2 - inside**2) / 2 + np.log(wide / narrow))


def _rmia(inputs: AttackInputs, online: bool) -> MembershipScores:
    """Zarifzadeh et al. 2024, with γ = 1."""
    count = inputs.audit_set.candidates
    known = np.array([inputs.true_class(reference.views[0]) for reference in inputs.references])
    untrained = np.pad(~inputs.inside, ((0, 0), (0, known.shape[1] - count)), constant_values=True)
    expected = ((1 + RMIA_A) * known.mean(axis=0, where=untrained) + 1 - RMIA_A) / 2
    if online:
        expected[:count] = known[:, :count].mean(axis=0)
    ratios = inputs.true_class(inputs.target_outputs.views[0].dense(inputs.classes)) / (
        expected + _TINY
    )
    population = np.sort(ratios[count:])
    # The ratio orders candidates that beat the same share of the population.
    beaten = np.searchsorted(population, ratios[:count]) / max(len(population), 1)
    return MembershipScores(beaten + 1e-6 * np.log(ratios[:count] + _TINY))


def combined(inputs: AttackInputs) -> MembershipScores:
    """Ours. Each reference plays the victim, and a classifier learns what membership looks like.

    It reads all views, with rounded scores as intervals, beside what other references make of
    the record when trained with and without it.
    """
    from sklearn.ensemble import HistGradientBoostingClassifier

    count, models = inputs.audit_set.candidates, range(len(inputs.references))

    def served(views: Sequence[Answers]) -> list[Scores]:
        logits = np.array([inputs.served_logit(answers) for answers in views])
        correct = [answers.labels[:count, 0] == inputs.labels for answers in views]
        return [logits.mean(axis=0), logits[0], logits.min(axis=0), np.mean(correct, axis=0)]

    known = np.array(
        [np.mean([inputs.logit(v) for v in r.views], axis=0) for r in inputs.references]
    )

    def features(target: list[Scores], others: Sequence[int]) -> Scores:
        inside, outside = (
            known[others].mean(axis=0, where=s[others]) for s in (inputs.inside, ~inputs.inside)
        )
        gaps = [target[0] - outside, target[0] - inside, target[0] - (inside + outside) / 2]
        return np.column_stack([*target, inside, outside, inside - outside, *gaps])

    # A model's own pair is left out, since its other half would give membership away.
    examples = [
        features(
            served([inputs.as_served(view) for view in inputs.references[model].views]),
            [other for other in models if other // 2 != model // 2],
        )
        for model in models
    ]
    classifier = HistGradientBoostingClassifier(
        max_iter=120,
        max_leaf_nodes=12,
        min_samples_leaf=max(count // 200, 10),
        early_stopping=False,
        random_state=0,
    )
    classifier.fit(np.concatenate(examples), inputs.inside.ravel())
    return MembershipScores(
        classifier.decision_function(features(served(inputs.target_outputs.views), list(models)))
    )


def combined_labels(inputs: AttackInputs) -> MembershipScores:
    """The same from labels alone, which no label-keeping perturbation can mislead."""
    target_outputs = TargetOutputs(
        [answers.label_only() for answers in inputs.target_outputs.views],
        inputs.target_outputs.noise,
    )
    return combined(AttackInputs(inputs.audit_set, target_outputs, inputs.references))


@dataclass(frozen=True)
class Attack:
    run: Callable[[AttackInputs], MembershipScores]
    references: int = 0
    """The fewest that it needs."""


ATTACKS = {
    "top-probability": Attack(top_probability),
    "loss": Attack(loss),
    "modified-entropy": Attack(modified_entropy),
    "correctness": Attack(correctness),
    "shadow": Attack(shadow, 2),
    "lira-offline": Attack(lira_offline, 2),
    "lira-online": Attack(lira_online, 2),
    "rmia-offline": Attack(lambda inputs: _rmia(inputs, online=False), 2),
    "rmia-online": Attack(lambda inputs: _rmia(inputs, online=True), 2),
    "combined": Attack(combined, 4),
    "combined-labels": Attack(combined_labels, 4),
}


def run_attacks(inputs: AttackInputs) -> dict[str, MembershipScores]:
    return {n: a.run(inputs) for n, a in ATTACKS.items() if a.references <= len(inputs.references)}
