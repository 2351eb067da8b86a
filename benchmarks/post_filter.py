"""Why the Post-Filter costs fidelity: its weights beside the same weights given out otherwise.

Every copy of the `cifar10` victim learns the same random answers, in the same number of steps.
"""

import sys
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).parents[1]))  # Opacus installs a `benchmarks` of its own.

from attacker_client.extraction.settings import AttackSettings
from attacker_client.scorers.unsupervised import judge_by_threshold
from benchmarks.case_study import ALL_MEMBERS
from benchmarks.runs import Lab, spread
from mexmi_lab.preparation.truth import Origin, Truth
from shared.datasets.pool import Pool
from shared.learning.learner import Examples
from shared.models.bundle import Bundle
from shared.randomness import stream
from victim_service.policy import AnswerPolicy

QUERIES, SEEDS = 2000, (0, 1, 2)


def main():
    prepared = Lab(__doc__).prepared("cifar10", pool=ALL_MEMBERS)
    pool, truth = Pool.read(prepared / "pool"), Truth.read(prepared / "truth")
    victim, found = Bundle(prepared / "victim"), {}
    settings = AttackSettings(budget=QUERIES, recipe={"epochs": 20})
    learner = settings.supervised_learner(pool.task.inputs)
    outside = AnswerPolicy().apply(victim.probabilities(pool.outsiders)).scores[:, 0]
    for seed in SEEDS:
        rows = stream(seed, "queries").permutation(len(pool))[:QUERIES]
        answers = AnswerPolicy().apply(victim.probabilities(pool.inputs[rows]))
        passed = judge_by_threshold(
            answers.scores[:, 0], outside, settings.scorer.tolerance
        ).is_member
        favoured = {
            "no row": np.zeros_like(passed),
            "the inferred members": passed,
            "as many random rows": stream(seed, "favoured").permutation(passed),
            "the true members": truth.pool_origins[rows] != Origin.FOREIGN,
        }
        for name, chosen in favoured.items():
            weights = np.where(chosen, settings.member_weight, 1).astype(np.float32)
            copy = learner.fit(
                Examples(pool.task, pool.inputs[rows], answers, weights), stream(seed)
            )
            says = copy.probabilities(truth.test_inputs).argmax(axis=1)
            found.setdefault(name, []).append(((says == truth.test_says).mean(), chosen.mean()))
    for name, runs in found.items():
        fidelities, shares = zip(*runs, strict=True)
        print(
            f"Favouring {name:<22}fidelity {spread(fidelities)}, on {spread(shares)}% of the rows"
        )


if __name__ == "__main__":
    main()
