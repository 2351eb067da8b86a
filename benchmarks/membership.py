"""Our audit beside ART's black-box attacks and plain RMIA, on the cifar10 victim.

Each seed uses two of three pairs of reference models, so the seeds are not independent.
"""

import itertools
import warnings
from statistics import fmean

import numpy as np
import torch

from attacker_client.audit import targets
from attacker_client.audit.attacks import AttackInputs, run_attacks
from attacker_client.client.connection import Connection
from benchmarks.runs import Lab, conclude, spread
from mexmi_lab.auditing.candidates import draw
from mexmi_lab.auditing.running import train_references
from mexmi_lab.preparation.truth import Truth
from mexmi_lab.processes.deployment import LocalDeployment
from mexmi_lab.processes.jobs import CpuBudget
from mexmi_lab.scenario.audit_settings import AuditSettings
from mexmi_lab.scenario.schema import Defence
from mexmi_lab.scoring.membership_metrics import roc_metrics

VIEWS = 2


def tpr(scores, truth):
    return float((scores[truth] > np.quantile(scores[~truth], 0.99, method="higher")).mean())


def art_scores(case, truth, seed):
    """ART learns from the true membership of half the candidates, which our attacks never see."""
    with warnings.catch_warnings(action="ignore"):
        from art.attacks.inference.membership_inference import MembershipInferenceBlackBox
        from art.estimators.classification import BlackBoxClassifier

    served, labels = (
        case.answers.dense(case.classes),
        np.eye(case.classes, dtype=np.float32)[case.labels],
    )
    victim = BlackBoxClassifier(lambda rows: served[rows[:, 0].astype(int)], (1,), case.classes)
    rows = np.arange(len(truth), dtype=np.float32)[:, None]
    known = np.random.default_rng(seed).permutation(len(truth)) % 2 == 0
    inside, outside = known & truth, known & ~truth
    for model in ("nn", "rf", "gb", "lr"):
        np.random.seed(seed)  # noqa: NPY002
        torch.manual_seed(seed)
        attack = MembershipInferenceBlackBox(
            victim,
            attack_model_type=model,
            nn_model_epochs=10,
            nn_model_batch_size=256,
            nn_model_learning_rate=0.001,
        )
        with warnings.catch_warnings(action="ignore"):
            attack.fit(rows[inside], labels[inside], rows[outside], labels[outside])
            found = attack.infer(rows[~known], labels[~known], probabilities=True)
        yield f"ART, {model}", found.ravel(), truth[~known]


def paired_lead(ours, theirs, truth):
    """The 95% interval of our lead, resampling the candidates."""
    samples = (np.random.default_rng(n).integers(len(truth), size=len(truth)) for n in range(200))
    return np.quantile(
        [tpr(ours[r], truth[r]) - tpr(theirs[r], truth[r]) for r in samples], [0.025, 0.975]
    )


def main():
    lab = Lab(__doc__)
    prepared = lab.prepared("cifar10")
    truth = Truth.read(prepared / "truth")
    candidates = draw(truth, AuditSettings(views=VIEWS))
    audit_set, is_member, folder = (
        candidates.audit_set,
        candidates.is_member,
        lab.out / "membership",
    )
    models = train_references(
        truth, candidates, range(3), prepared, lab.out / "cache/models", CpuBudget()
    )
    with LocalDeployment.open(prepared / "victim", Defence(detectors=()), folder) as deployment:
        (key,) = deployment.keys_for("audit", 1)
        with deployment.served() as url, Connection(url, key) as connection:
            target_outputs = targets.from_service(audit_set, connection, folder / "answers")
    single = draw(truth, AuditSettings()).audit_set
    print(f"{is_member.sum():,} members, {(~is_member).sum():,} non-members")
    print(f"Queries: {audit_set.queries:,} with {VIEWS} views, {single.queries:,} with one")
    measured, leads = {}, []
    for seed, pairs in enumerate(itertools.combinations(range(3), 2)):
        references = [model for number, model in enumerate(models) if number // 2 in pairs]
        case = AttackInputs(audit_set, target_outputs, references)
        found = {name: guess.scores for name, guess in run_attacks(case).items()}
        plain = AttackInputs(
            single,
            targets.TargetOutputs(target_outputs.views[:1], target_outputs.noise),
            [type(r)(r.inside, r.views[:1]) for r in references],
        )
        found["combined, one view"] = run_attacks(plain)["combined"].scores
        for name, scores, among in [
            *((n, s, is_member) for n, s in found.items()),
            *art_scores(case, is_member, seed),
        ]:
            measured.setdefault(name, []).append(roc_metrics(scores, among, among))
        rmia = max(("rmia-offline", "rmia-online"), key=lambda name: tpr(found[name], is_member))
        leads.append(paired_lead(found["combined"], found[rmia], is_member))
    print(f"{'Attack':<22}{'AUC':>16}{'TPR % at 1%':>16}{'at 0.1%':>16}")
    for name, runs in measured.items():
        rates = [
            spread([getattr(r, f).value for r in runs], digits=2)
            for f in ("tpr_at_1_percent", "tpr_at_01_percent")
        ]
        print(
            f"{name:<22}{spread([r.auc.value for r in runs], 1, 3):>16}{rates[0]:>16}{rates[1]:>16}"
        )
    rate = {
        name: fmean(run.tpr_at_1_percent.value for run in runs) for name, runs in measured.items()
    }
    ours, art, rmia = (
        rate["combined"],
        *(max(v for k, v in rate.items() if k.startswith(p)) for p in ("ART", "rmia")),
    )
    low, high = 100 * np.mean(leads, axis=0)
    conclude(
        [
            ("Members found at 1% false positives (2.5% required)", f"{ours:.2%}", ours >= 0.025),
            ("Over ART's best (2x required)", f"{ours / art:.2f}x", ours >= 2 * art),
            (
                f"Over the better plain RMIA, by {low:+.2f} to {high:+.2f} points",
                f"{ours / rmia:.2f}x",
                high >= 0,
            ),
        ]
    )


if __name__ == "__main__":
    main()
