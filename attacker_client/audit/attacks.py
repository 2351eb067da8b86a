"""The membership attacks. Each gives every candidate a score; higher means more likely a member."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit

from attacker_client.audit.combined import combined
from attacker_client.audit.ml_leaks import TOLERANCE
from attacker_client.audit.signals import AttackInputs, Scores
from attacker_client.scorers.shadow import top_three
from attacker_client.scorers.unsupervised import judge_by_threshold

RMIA_A = 0.3
FEWEST_REFERENCES = 4
"""With fewer, the best attack cannot run."""
SHADOW_ROWS = 10_000
SHARED_VARIANCE_WEIGHT = 4
"""The variance across all records counts as this many references beside a record's own."""
_TINY = 1e-30


@dataclass(frozen=True)
class MembershipScores:
    scores: Scores
    is_member: NDArray[np.bool_] | None = None
    """Only from attacks that bring a threshold of their own."""

    def take(self, rows: NDArray[np.bool_]) -> MembershipScores:
        calls = None if self.is_member is None else self.is_member[rows]
        return MembershipScores(self.scores[rows], calls)


def top_probability(inputs: AttackInputs) -> MembershipScores:
    """ML-Leaks' adversary 3: a member is surer than nine in ten random inputs."""
    found = judge_by_threshold(
        inputs.answers.scores[:, 0], inputs.target_outputs.noise.scores[:, 0], TOLERANCE
    )
    return MembershipScores(found.scores, found.is_member)


def shadow(inputs: AttackInputs) -> MembershipScores:
    """ML-Leaks' adversary 1: a small network reads the three highest scores."""
    from sklearn.neural_network import MLPClassifier

    seen = top_three(inputs.as_served(0).scores)[:SHADOW_ROWS]
    with warnings.catch_warnings(action="ignore"):  # It need not converge to be of use.
        classifier = MLPClassifier((64,), learning_rate_init=0.01, max_iter=50, random_state=0)
        classifier.fit(seen, inputs.inside[0, :SHADOW_ROWS])
    scores = classifier.predict_proba(top_three(inputs.answers.scores))[:, 1]
    return MembershipScores(scores, scores > 0.5)


def loss(inputs: AttackInputs) -> MembershipScores:
    served = inputs.answers.dense(inputs.classes).astype(np.float64)
    return MembershipScores(np.log(served[np.arange(len(served)), inputs.labels] + _TINY))


def modified_entropy(inputs: AttackInputs) -> MembershipScores:
    """Song and Mittal 2021."""
    served = inputs.answers.dense(inputs.classes).astype(np.float64)
    wrong = np.where(np.arange(inputs.classes) == inputs.labels[:, None], 1 - served, served)
    return MembershipScores((wrong * np.log(np.maximum(1 - wrong, _TINY))).sum(axis=1))


def correctness(inputs: AttackInputs) -> MembershipScores:
    correct = inputs.answers.labels[:, 0] == inputs.labels
    return MembershipScores(correct.astype(float), correct)


def _lira(inputs: AttackInputs, trained_on: bool) -> tuple[Scores, Scores]:
    """The target's distance from the references on one side, and their deviation as its unit."""
    logits, side = inputs.served[:, 0, 0], inputs.inside == trained_on
    means, freedom = logits.mean(axis=0, where=side), len(logits) // 2 - 1
    squares = np.square(logits - means).sum(axis=0, where=side)
    # One model a side says nothing of a record's own variance, so that across records stands in.
    shared = squares.mean() / freedom if freedom else means.var()
    variance = (squares + SHARED_VARIANCE_WEIGHT * shared) / (freedom + SHARED_VARIANCE_WEIGHT)
    deviation = np.maximum(np.sqrt(variance), 1e-6)
    return (inputs.target[0, 0] - means) / deviation, deviation


def lira_offline(inputs: AttackInputs) -> MembershipScores:
    """Carlini et al. 2022."""
    return MembershipScores(_lira(inputs, False)[0])


def lira_online(inputs: AttackInputs) -> MembershipScores:
    (inside, narrow), (outside, wide) = _lira(inputs, True), _lira(inputs, False)
    return MembershipScores((outside**2 - inside**2) / 2 + np.log(wide / narrow))


def rmia(inputs: AttackInputs, a: float | None = None) -> MembershipScores:
    """Zarifzadeh et al. 2024; offline with `a`. At γ = 1, a population would change no ranking."""
    known = expit(inputs.served[:, 0, 0])
    if a is None:
        expected = known.mean(axis=0)
    else:
        expected = ((1 + a) * known.mean(axis=0, where=~inputs.inside) + 1 - a) / 2
    return MembershipScores(expit(inputs.target[0, 0]) / expected)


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
    "rmia-offline": Attack(lambda inputs: rmia(inputs, RMIA_A), 2),
    "rmia-online": Attack(rmia, 2),
    "combined": Attack(lambda inputs: MembershipScores(combined(inputs)), FEWEST_REFERENCES),
    "combined-labels": Attack(
        lambda inputs: MembershipScores(combined(inputs, True)), FEWEST_REFERENCES
    ),
}


def run_attacks(inputs: AttackInputs) -> dict[str, MembershipScores]:
    return {n: a.run(inputs) for n, a in ATTACKS.items() if a.references <= len(inputs.references)}
