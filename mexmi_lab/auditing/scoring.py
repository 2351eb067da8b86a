"""Scores the attacks' guesses against the truth, with the controls that keep an audit honest."""

from collections.abc import Mapping

import numpy as np
from sklearn.ensemble import ExtraTreesClassifier
from sklearn.metrics import roc_auc_score, roc_curve

from attacker_client.audit.attacks import MembershipScores
from attacker_client.audit.audit_set import AuditSet
from attacker_client.audit.signals import Scores
from mexmi_lab.auditing.groups import Groups
from mexmi_lab.scoring.audit_results import AuditFindings, GroupLeak
from mexmi_lab.scoring.intervals import Interval, proportion
from mexmi_lab.scoring.membership_metrics import Flags, RocMetrics, auc, best_threshold, roc_metrics
from shared.randomness import stream

BLIND_ROWS = 3000
BLIND_FEATURES = 512
MIN_PER_GROUP = 10
EXPOSED_ODDS = 9
"""A record is exposed if the attack names this many members with it for each non-member."""


def score(
    attacks: dict[str, MembershipScores],
    truth: Flags,
    classes: Groups,
    columns: Mapping[str, Groups],
    seed: int,
) -> AuditFindings:
    choosing = _half(truth, seed)
    calls = {name: _calls(attack, truth, choosing) for name, attack in attacks.items()}

    def measure(name: str, rows: Flags) -> RocMetrics:
        found = roc_metrics(attacks[name].scores[rows], calls[name][rows], truth[rows])
        assert found is not None
        return found

    best = best_attack(attacks, truth, seed)
    is_exposed = exposed(attacks[best].scores, truth, seed)

    def leaks_in(groups: Groups) -> list[GroupLeak]:
        leaks = []
        for name, size in zip(*np.unique(groups[truth], return_counts=True), strict=True):
            if size >= MIN_PER_GROUP and (~truth[rows := groups == name]).sum() >= MIN_PER_GROUP:
                found = measure(best, rows)
                leaks.append(
                    GroupLeak(
                        name=str(name),
                        candidates=int(rows.sum()),
                        auc=found.auc,
                        tpr_at_1_percent=found.tpr_at_1_percent,
                        exposed=_share(is_exposed[rows & truth]),
                    )
                )
        return leaks

    shuffled = stream(seed, "shuffled membership").permutation(truth)
    half, held_out = _half(shuffled, seed), measure(best, ~choosing)
    lucky = attacks[best_attack(attacks, shuffled, seed)].scores
    return AuditFindings(
        attacks={name: measure(name, np.ones_like(truth)) for name in attacks},
        best=best,
        held_out=held_out,
        held_out_auc=held_out.auc,
        shuffled_auc=auc(lucky[~half], shuffled[~half]),
        by_class=leaks_in(classes),
        by_column={name: leaks_in(groups) for name, groups in columns.items()},
        exposed=_share(is_exposed[truth]),
    )


def exposed(scores: Scores, truth: Flags, seed: int) -> Flags:
    """Who lies above the score from which "member" is right nine times in ten in the other half."""
    half, thresholds = _half(truth, seed), []
    for rows in (half, ~half):
        fpr, tpr, cuts = roc_curve(truth[rows], scores[rows], drop_intermediate=False)
        members, others = tpr * truth[rows].sum(), fpr * (~truth[rows]).sum()
        # One more non-member is counted, so that a few lucky rows at the top expose nobody.
        thresholds.append(cuts[members >= EXPOSED_ODDS * (others + 1)].min(initial=np.inf))
    return np.asarray(scores >= np.where(half, thresholds[1], thresholds[0]))


def _share(flags: Flags) -> Interval:
    return proportion(int(flags.sum()), len(flags))


def best_on_held_out(attacks: dict[str, MembershipScores], truth: Flags, seed: int) -> RocMetrics:
    """The headline of `score`, but always with the threshold that suits the other half."""
    choosing = _half(truth, seed)
    return _held_out(attacks[best_attack(attacks, truth, seed)].scores, truth, choosing)


def _held_out(scores: Scores, truth: Flags, choosing: Flags) -> RocMetrics:
    called = _calls(MembershipScores(scores), truth, choosing)
    found = roc_metrics(scores[~choosing], called[~choosing], truth[~choosing])
    assert found is not None
    return found


def blind(audit_set: AuditSet, truth: Flags, seed: int) -> RocMetrics:
    """How well membership shows in the records themselves, without asking any model."""
    features = audit_set.task.inputs.features(audit_set.inputs)
    kept = stream(seed, "blind").permutation(features.shape[1])[:BLIND_FEATURES]
    summaries = [features.mean(axis=1), features.std(axis=1, dtype="f"), audit_set.labels]
    rows, choosing = np.column_stack([features[:, kept], *summaries]), _half(truth, seed)
    learning = np.flatnonzero(choosing)[:BLIND_ROWS]
    forest = ExtraTreesClassifier(100, min_samples_leaf=5, random_state=seed)
    forest.fit(rows[learning], truth[learning])
    return _held_out(forest.predict_proba(rows)[:, 1], truth, choosing)


def _half(truth: Flags, seed: int) -> Flags:
    """Half of the members and half of the non-members."""
    half, rng = np.zeros_like(truth), stream(seed, "audit halves")
    for side in (truth, ~truth):
        half[rng.permutation(np.flatnonzero(side))[::2]] = True
    return half


def best_attack(attacks: dict[str, MembershipScores], truth: Flags, seed: int) -> str:
    """The one that finds most of a half's members at low false-positive rates, on a log scale."""
    rows = _half(truth, seed)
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
