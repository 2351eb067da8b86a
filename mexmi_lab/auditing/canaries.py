"""The worst case: mislabelled rows, planted by coin flips in a twin of the victim.

The twin has the victim's rows and training, so the victim itself need not learn false labels.
"""

from dataclasses import dataclass

import numpy as np
from scipy import optimize, special, stats

from attacker_client.audit.audit_set import AuditSet
from attacker_client.audit.references import Reference, ReferenceJob
from attacker_client.audit.signals import AttackInputs, Policy
from attacker_client.audit.targets import TargetOutputs
from mexmi_lab.auditing.candidates import unseen_rows
from mexmi_lab.auditing.references import Workshop
from mexmi_lab.preparation.truth import Truth
from mexmi_lab.scoring.audit_results import CanaryFindings
from shared.learning.ranking import highest
from shared.protocols.answers import Answers
from shared.randomness import stream

FEWEST, MOST = 200, 1000
GUESSED_SHARE = 0.25
DELTA = 1e-5
"""For a victim that states none."""
SIGNIFICANCE = 0.05


@dataclass(frozen=True)
class Canaries:
    rows: AuditSet
    twin: Reference
    victim: Reference
    """It saw none of them, and so shows how each scores when it is left out."""
    delta: float

    @classmethod
    def plant(cls, truth: Truth, workshop: Workshop) -> Canaries | None:
        """None for a victim that we did not train."""
        record, rng = truth.record, stream(workshop.settings.seed, "canaries")
        if record.setup.victim.is_given or workshop.settings.references == 0:
            return None
        task, count = record.task, np.clip(record.trained_on // 5, FEWEST, MOST)
        inputs, labels = (each[:count] for each in unseen_rows(truth))
        wrong = (labels + rng.integers(1, len(task.classes), len(labels))) % len(task.classes)
        rows, planted = AuditSet(task, inputs, wrong), rng.random(len(wrong)) < 0.5
        bench = workshop.bench(rows, AuditSet(task, truth.victim_inputs, truth.victim_labels))
        learner = record.setup.victim.learner(task.inputs, workshop.encoders)
        victim = Reference(np.zeros_like(planted), [workshop.undefended(rows)])
        twin = ReferenceJob(bench, learner, planted).reference()
        return cls(rows, twin, victim, record.privacy.delta if record.privacy else DELTA)

    def findings(self, like: Answers, policy: Policy | None) -> CanaryFindings:
        """The twin answers through the `policy`, or else in the form of the answers `like`."""
        seen = TargetOutputs([like], like)
        twin, victim = AttackInputs(self.rows, seen, [self.twin, self.victim], policy).served[
            :, 0, 0
        ]
        scores, planted = twin - victim, self.twin.inside
        order = highest(scores, len(scores), stream(0, "canary ties"))
        each_end = max(int(GUESSED_SHARE * len(order) / 2), 1)
        right = int(planted[order[:each_end]].sum() + (~planted[order[-each_end:]]).sum())
        return CanaryFindings(
            canaries=len(planted),
            planted=int(planted.sum()),
            found=int((scores[planted] > scores[~planted].max(initial=-np.inf)).sum()),
            guesses=2 * each_end,
            right=right,
            epsilon_at_least=epsilon_bound(len(planted), 2 * each_end, right, self.delta),
        )


def epsilon_bound(canaries: int, guesses: int, right: int, delta: float) -> float:
    """The greatest ε that this many right guesses refute (Steinke, Nasr and Jagielski 2023)."""

    def p_value(epsilon: float) -> float:
        chances = stats.binom.pmf(np.arange(guesses + 1), guesses, special.expit(epsilon))
        just_below = np.cumsum(chances[:right][::-1]) / np.arange(1, right + 1)
        return float(chances[right:].sum() + 2 * canaries * delta * just_below.max(initial=0))

    if p_value(0) >= SIGNIFICANCE:
        return 0
    return float(optimize.brentq(lambda epsilon: p_value(epsilon) - SIGNIFICANCE, 0, 30))
