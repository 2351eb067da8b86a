"""MExMI beside ActiveThief and random queries, over HTTP, with paired seeds and equal training.

Results are cached under --out. `--attackers` adds each stage alone, the paper's form and the ideal.
"""

import sys
from pathlib import Path
from statistics import fmean

import matplotlib.pyplot as plt

sys.path.insert(0, str(Path(__file__).parents[1]))  # Opacus installs a `benchmarks` of its own.

from benchmarks.runs import Lab, conclude, spread
from mexmi_lab.scenario.schema import read_scenario

ATTACKERS = {
    "random": {},
    "baseline": {},
    "mexmi": {},
    "pre-filter": {},
    "both-filters": {},
    "mexmi-paper": {},
    "shadow": {"preset": "mexmi-paper", "scorer": {"kind": "shadow", "epochs": 80}},
    "ideal": {},
    "filter-margin": {"preset": "pre-filter", "strategy": "margin"},
}
NAMES = {"random": "Random", "baseline": "ActiveThief", "mexmi": "MExMI", "ideal": "Ideal"}
CASES = {
    # For each scenario: the budget, and the points by which MExMI must lead each rival.
    "modelarts": (3000, {"baseline": 5, "random": 2}),
    "cifar10": (4000, {"baseline": 1, "random": 1}),
    "ag-news": (4000, {"random": -1}),
    "adult": (1000, {"random": -1}),
}
ALL_MEMBERS = {"members": 15_000, "non_members": 0, "foreign": 30_000}
"""As in the paper, every CIFAR-10 image in the pool is one that the victim was trained on."""


def scenario_for(lab, name):
    own, options = read_scenario(name), lab.options
    tables = {
        "api": own.get("api", {}) | {"detectors": []},
        "attack": own["attack"] | {"budget": CASES[name][0], "seeds": options.seeds},
        "attackers": {each: ATTACKERS[each] for each in options.attackers},
        "honest": {"clients": 1, "queries": 10},
        "target_fidelity": 1,
        "label_control": False,
        "ml_leaks": name in ("modelarts", "cifar10"),
    }
    if options.epochs:
        tables["attack"]["recipe"] = {"epochs": options.epochs}
    return lab.scenario(name, **tables | ({"pool": ALL_MEMBERS} if name == "cifar10" else {}))


def rounds_of(runs):
    """Each round's point, for every seed."""
    return list(zip(*(run.curve for run in runs), strict=True))


def membership(found):
    contrasts = {"non-members": "same_distribution", "foreign": "foreign"}
    rocs = {name: [getattr(each, field) for each in found] for name, field in contrasts.items()}
    return "; ".join(
        f"AUC {spread([roc.auc.value for roc in each], 1, 2)} against {name}"
        for name, each in rocs.items()
        if all(each)
    )


def show(name, condition):
    print(f"\n{name}: the victim gets {condition.prepared.test_accuracy:.1%} right")
    for attacker, runs in condition.by_attacker().items():
        final = spread([run.fidelity.value for run in runs])
        print(
            f"{attacker}: {final} in the end, after {fmean(r.seconds for r in runs):.0f} s a seed"
        )
        for points in rounds_of(runs):
            members = spread([p.queried.members / p.queried.total for p in points])
            fidelity = spread([p.fidelity for p in points])
            print(f"  {points[0].queries:>6,} queries  fidelity {fidelity}  members {members}")
        found = membership([run.membership for run in runs])
        print(f"  membership, at no further query: {found}")
        for run in runs:
            for note in run.stages:
                print(f"  seed {run.seed} {note.action}: {note.reason}")
    if direct := condition.ml_leaks:
        print(f"ML-Leaks, {direct.journal_queries:,} queries: {membership([direct.membership])}")


def draw(conditions, path):
    """The last point is the final copy's, after any boosting."""
    figure, axes = plt.subplots(2, len(conditions), figsize=(4 * len(conditions), 6), squeeze=False)
    for (upper, lower), (name, condition) in zip(axes.T, conditions.items(), strict=True):
        by_attacker = condition.by_attacker()
        for attacker in (each for each in NAMES if each in by_attacker):
            rounds = rounds_of(runs := by_attacker[attacker])
            queries = [points[0].queries for points in rounds]
            fidelity = [100 * fmean(p.fidelity for p in points) for points in rounds[:-1]]
            fidelity.append(100 * fmean(run.fidelity.value for run in runs))
            members = [100 * fmean(p.queried.members / p.queried.total for p in r) for r in rounds]
            upper.plot(queries, fidelity, marker="o", label=NAMES[attacker])
            lower.plot(queries, members, marker="o")
        upper.set(title=name, ylabel="Fidelity, %")
        lower.set(xlabel="Queries", ylabel="Members among the queries, %", ylim=(0, 100))
    axes[0, 0].legend()
    figure.tight_layout()
    figure.savefig(path, dpi=80)


def options(parser):
    parser.add_argument("--scenarios", nargs="+", choices=list(CASES), default=list(CASES))
    parser.add_argument("--attackers", nargs="+", choices=ATTACKERS, default=list(ATTACKERS)[:3])
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--epochs", type=int, help="for every copy, in place of the scenario's")


def main():
    lab, verdicts, conditions = Lab(__doc__, options), [], {}
    for name in lab.options.scenarios:
        (condition,) = lab.evaluate(f"case-study/{name}", scenario_for(lab, name)).arenas
        show(name, condition)
        conditions[name], runs = condition, condition.by_attacker()
        for rival, required in CASES[name][1].items():
            if {"mexmi", rival} <= runs.keys():
                pairs = zip(runs["mexmi"], runs[rival], strict=True)
                leads = [ours.fidelity.value - theirs.fidelity.value for ours, theirs in pairs]
                label = f"{name}: lead over {NAMES[rival]} ({required:+} required)"
                verdicts.append((label, spread(leads), 100 * fmean(leads) >= required))
    draw(conditions, lab.out / "case-study/curves.png")
    conclude(verdicts)


if __name__ == "__main__":
    main()
