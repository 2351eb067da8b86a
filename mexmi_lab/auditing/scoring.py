"""Scores the attacks' guesses against the truth, with the controls that keep an audit honest."""

import numpy as np
from sklearn.ensemble import ExtraTreesClassifier
from sklearn.metrics import roc_auc_score

from attacker_client.audit.attacks import MembershipScores
from mexmi_lab.auditing.candidates import Candidates
from mexmi_lab.scoring.audit_results import AuditFindings, ClassLeak
from mexmi_lab.scoring.intervals import Interval
from mexmi_lab.scoring.membership_metrics import Flags, RocMetrics, auc, best_threshold, roc_metrics
from shared.randomness import stream

BLIND_ROWS = 6000
BLIND_FEATURES = 512
MIN_PER_CLASS = 10


def score(attacks: dict[str, MembershipScores], candidates: Candidates, seed: int) -> AuditFindings:
    truth, audit_set = candidates.is_member, candidates.audit_set
    choosing = _half(truth, seed)
    calls = {name: _calls(attack, truth, choosing) for name, attack in attacks.items()}

    def measure(name: str, rows: Flags) -> RocMetrics:
        found = roc_metrics(attacks[name].scores[rows], calls[name][rows], truth[rows])
        assert found is not None
        return found

    best, by_class = _best(attacks, truth, choosing), []
    for label, name in enumerate(audit_set.task.classes):
        rows = ~choosing & (audit_set.labels[: audit_set.candidates] == label)
        if min(truth[rows].sum(), (~truth[rows]).sum()) >= MIN_PER_CLASS:
            found = measure(best, rows)
            by_class.append(
                ClassLeak(
                    name=name,
                    candidates=int(rows.sum()),
                    auc=found.auc,
                    tpr_at_1_percent=found.tpr_at_1_percent,
                )
            )
    shuffled = stream(seed, "shuffled membership").permutation(truth)
    half = _half(shuffled, seed)
    return AuditFindings(
        attacks={name: measure(name, np.ones_like(truth)) for name in attacks},
        best=best,
        held_out=measure(best, ~choosing),
        held_out_auc=_held_out_auc(attacks, truth, choosing),
        shuffled_auc=_held_out_auc(attacks, shuffled, half),
        by_class=by_class,
    )


def best_on_held_out(attacks: dict[str, MembershipScores], truth: Flags, seed: int) -> RocMetrics:
    """The headline of `score`, but always with the threshold that suits the other half."""
    choosing = _half(truth, seed)
    attack = attacks[_best(attacks, truth, choosing)]
    called = _calls(MembershipScores(attack.scores), truth, choosing)
    found = roc_metrics(attack.scores[~choosing], called[~choosing], truth[~choosing])
    assert found is not None
    return found.replace(auc=_held_out_auc(attacks, truth, choosing))


def _held_out_auc(attacks: dict[str, MembershipScores], truth: Flags, choosing: Flags) -> Interval:
    best = max(attacks.values(), key=lambda g: roc_auc_score(truth[choosing], g.scores[choosing]))
    return auc(best.scores[~choosing], truth[~choosing])


def blind_auc(candidates: Candidates, seed: int) -> Interval:
    """How well membership shows in the records themselves, without asking any model."""
    audit_set, truth = candidates.audit_set, candidates.is_member[:BLIND_ROWS]
    features = audit_set.task.inputs.features(audit_set.inputs[: len(truth)])
    kept = stream(seed, "blind").permutation(features.shape[1])[:BLIND_FEATURES]
    summaries = [features.mean(axis=1), features.std(axis=1), audit_set.labels[: len(truth)]]
    rows, learning = np.column_stack([features[:, kept], *summaries]), _half(truth, seed)
    forest = ExtraTreesClassifier(100, min_samples_leaf=5, random_state=seed)
    forest.fit(rows[learning], truth[learning])
    return auc(forest.predict_proba(rows[~learning])[:, 1], truth[~learning])


def _half(truth: Flags, seed: int) -> Flags:
    """Half of the members and half of the non-members."""
    half, rng = np.zeros_like(truth), stream(seed, "audit halves")
    for side in (truth, ~truth):
        half[rng.permutation(np.flatnonzero(side))[::2]] = True
    return half


def _best(attacks: dict[str, MembershipScores], truth: Flags, rows: Flags) -> str:
    """The attack that finds most members at low false-positive rates, on a log scale."""
    others = int((~truth[rows]).sum())
    ranks = np.unique(
        np.geomspace(
            max(others // 200, min(5, others - 1)), max(others // 10, min(20, others - 1)), 8
        ).astype(int)
    )

    def merit(name: str) -> float:
        scores = attacks[name].scores[rows]
        thresholds = -np.sort(-scores[~truth[rows]])[ranks]
        found = (scores[truth[rows], None] > thresholds).sum(axis=0)
        return float(np.log1p(found).mean() + roc_auc_score(truth[rows], scores))

    return max(attacks, key=merit)


def _calls(attack: MembershipScores, truth: Flags, half: Flags) -> Flags:
    """Without a threshold of its own, each half gets the one that suits the other."""
    if attack.is_member is not None:
        return attack.is_member
    first, second = (best_threshold(attack.scores[rows], truth[rows]) for rows in (half, ~half))
    return np.asarray(attack.scores >= np.where(half, second, first))
