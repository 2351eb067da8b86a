"""The network of mexmi-plus, alone, beside the paper's attacker and ART's KnockoffNets on cifar10.

The part `timed` needs an idle machine. Every result is cached under --out.
"""

import json
import sys
import tempfile
from pathlib import Path
from statistics import fmean

import numpy as np

sys.path.insert(0, str(Path(__file__).parents[1]))  # Opacus installs a `benchmarks` of its own.

from attacker_client.client.journal import Journal
from attacker_client.client.query_all import query_all
from benchmarks.ingredients import VARIANTS, copy_from
from benchmarks.knockoff import steal
from benchmarks.runs import Lab, conclude, spread
from mexmi_lab import api
from mexmi_lab.preparation.truth import Truth
from mexmi_lab.processes.deployment import LocalDeployment
from mexmi_lab.scenario.schema import Defence
from shared.client.connection import Connection
from shared.datasets.pool import Pool
from shared.learning.learner import Examples
from shared.learning.training import predict
from shared.learning.training_job import TrainingJob
from shared.models.bundle import Bundle

SEEDS = [0, 1, 2]
ALONE = {"learners": ["network"], "strategy": "random"}
PLUS = {"preset": "mexmi-plus", "keys": 20, "initial": 500} | ALONE
AT_ONCE = {"preset": "mexmi-plus", "initial": 2000} | ALONE  # Earlier rounds only draw the curve.
UNWATCHED = {"detectors": []}
HURRIED = {"budget": 16_000, "initial": 16_000, "effort": 0.08, "distil": {"self_training": 0}}
ART_QUERIES = 16_000
ART_RATES = (0.001, 0.003, 0.01)


class Benchmark:
    def __init__(self, lab):
        self.lab, self.prepared = lab, lab.prepared("cifar10")
        self.truth, self.pool = (
            Truth.read(self.prepared / "truth"),
            Pool.read(self.prepared / "pool"),
        )
        self.fidelity, self.seconds = {}, {}

    def run(self, label, attackers, name="cifar10", seeds=SEEDS, api=UNWATCHED):
        attack = {"budget": 2000, "seeds": seeds}
        scenario = self.lab.scenario(name, attack=attack, attackers=attackers, api=api)
        for attacker, runs in self.lab.evaluate(label, scenario).arenas[0].by_attacker().items():
            self.note(f"{label}: {attacker}", [run.fidelity.value for run in runs])
            if runs[0].fidelity.value != runs[0].curve[-1].fidelity:
                self.note(f"{label}: {attacker}, last round", [r.curve[-1].fidelity for r in runs])

    def note(self, name, values):
        self.fidelity[name] = fmean(values)
        print(f"{name:<56}{spread(values)}", flush=True)

    def cached(self, name, measure):
        path = self.lab.out / "measured" / f"{name}.json"
        if not path.exists():
            path.parent.mkdir(exist_ok=True)
            path.write_text(json.dumps(measure()))
        return json.loads(path.read_text())

    def agreement(self, probabilities):
        return float((probabilities.argmax(axis=1) == self.truth.test_says).mean())

    def fidelity_of(self, network):
        return self.agreement(predict(network, self.pool.task.inputs, self.truth.test_inputs))

    def against_server(self, attack):
        with (
            tempfile.TemporaryDirectory() as name,
            LocalDeployment.open(self.prepared / "victim", Defence(), Path(name)) as deployment,
        ):
            key = deployment.new_key()[1]
            with deployment.served() as url:
                return attack(url, key, Path(name))

    def art(self, queries, rate, augmented, seed):
        def attack(url, key, _):
            copy, seconds = steal(url, key, self.pool, queries, rate, augmented, seed)
            return self.fidelity_of(copy), seconds

        return self.cached(
            f"art-{queries}-{rate}-{augmented}-{seed}", lambda: self.against_server(attack)
        )

    def art_rate(self):
        return max(ART_RATES, key=lambda rate: self.art(3000, rate, False, 0)[0])

    def paper(self):
        # The Post-Filter only hurts here, so the paper's best variant does without it.
        attacker = {"budget": 4000, "step": 1000, "recipe": "paper", "boost": True}
        self.run("paper", {"pre-filter": attacker})

    def plus(self):
        self.run("ours", {"mexmi-plus": PLUS}, api={})

    def effort(self):
        self.run("effort 3", {"mexmi-plus": AT_ONCE | {"effort": 3}})

    def fewer(self):
        self.run("fewer", {"mexmi-plus": AT_ONCE | {"budget": 1000}})

    def labels(self):
        attackers = {"mexmi-plus": AT_ONCE, "pre-filter": {"step": 1000, "boost": True}}
        self.run("labels", attackers, api=UNWATCHED | {"label_only": True})

    def augmented(self):
        self.note(
            "ART with crop and flip",
            [self.art(ART_QUERIES, self.art_rate(), True, s)[0] for s in SEEDS],
        )

    def timed(self):
        def hurried(seed):
            def attack(url, key, folder):
                outcome = api.attack(
                    url,
                    self.prepared / "pool",
                    folder / "run",
                    preset="mexmi-plus",
                    api_key=key,
                    seed=seed,
                    **HURRIED | ALONE,
                )
                copy = Bundle(folder / "run/copy")
                return self.agreement(copy.probabilities(self.truth.test_inputs)), outcome.seconds

            return self.cached(f"hurried-{seed}", lambda: self.against_server(attack))

        rate = self.art_rate()
        pairs = [(self.art(ART_QUERIES, rate, False, seed), hurried(seed)) for seed in SEEDS]
        for name, runs in zip(("ART", "hurried"), zip(*pairs, strict=True), strict=True):
            fidelities, seconds = zip(*runs, strict=True)
            self.note(name, fidelities)
            self.seconds[name] = fmean(seconds)
            print(f"{name + ', seconds':<56}{spread(seconds, 1)}")

    def ceiling(self):
        truth, victim = self.truth, self.truth.record.setup.victim
        task, rows = truth.record.task, (truth.victim_inputs, truth.victim_labels)
        examples = Examples.labelled(task, *rows)
        job = TrainingJob(victim.learner(task.inputs), examples, 1, ("victim",))
        twin = Bundle(job.bundle_in(self.lab.out / "cache/models"))
        self.note(
            "the victim, retrained with another seed",
            [self.agreement(twin.probabilities(truth.test_inputs))],
        )

    def ingredients(self):
        def without(variant, seed):
            def attack(url, key, folder):
                rows = np.random.default_rng(seed).permutation(len(self.pool))[:2000]
                task, inputs = self.pool.task, self.pool.inputs[rows]
                with (
                    Connection(url, key) as connection,
                    query_all("It", len(rows), task, connection, Journal(folder), "run") as ask,
                ):
                    examples = Examples.answered(task, inputs, ask("all", inputs))
                return self.fidelity_of(copy_from(variant, examples, seed).network)

            return self.cached(f"{variant}-{seed}", lambda: self.against_server(attack))

        for variant in VARIANTS:
            self.note(f"ingredients: {variant}", [without(variant, seed) for seed in SEEDS])

    def selection(self):
        margin = AT_ONCE | {"strategy": "margin", "initial": 1000}
        self.run("selection", {"margin": margin})

    def confirm(self):
        attackers = {"random": {"step": 2000}, "mexmi": {"step": 1000}, "mexmi-plus": AT_ONCE}
        for name, seeds in (
            ("modelarts", [0]),
            ("fashion-mnist", [0]),
            ("ag-news", SEEDS),
            ("adult", SEEDS),
        ):
            self.run(name, attackers, name, seeds)

    def verdicts(self):
        found = self.fidelity

        def lead(name, ours, *rivals, allowed=0):
            gap = 100 * (
                found[ours]
                - max(
                    v for k, v in found.items() if k.startswith(rivals) and not k.startswith(ours)
                )
            )
            return name, f"{gap:+.1f} points", gap >= -allowed

        for ours, effort in (("ours", 1), ("effort 3", 3)):
            if {"paper: pre-filter", f"{ours}: mexmi-plus"} <= set(found):
                name = f"2,000 queries at effort {effort}, over the paper's at 4,000"
                yield lead(name, f"{ours}: mexmi-plus", "paper")
        if {"ART", "ours: mexmi-plus"} <= set(found):
            gap = 100 * (found["ours: mexmi-plus"] - found["ART"])
            yield "2,000 queries, over ART at 16,000", f"{gap:+.1f} points", gap >= 0
        if "ART" in found:
            ratio = self.seconds["ART"] / self.seconds["hurried"]
            yield (
                "ART's fidelity, times sooner (3 required)",
                f"{ratio:.1f}x",
                ratio >= 3 and found["hurried"] >= found["ART"],
            )
        for name in ("labels", "modelarts", "fashion-mnist", "ag-news", "adult"):
            if f"{name}: mexmi-plus" in found:
                yield lead(
                    f"{name}: over the best other attacker",
                    f"{name}: mexmi-plus",
                    name,
                    allowed=name != "labels",
                )


PARTS = (
    "paper",
    "plus",
    "effort",
    "fewer",
    "labels",
    "augmented",
    "timed",
    "ceiling",
    "ingredients",
    "selection",
    "confirm",
)


def options(parser):
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)


if __name__ == "__main__":
    benchmark = Benchmark(Lab(__doc__, options))
    for part in benchmark.lab.options.parts:
        getattr(benchmark, part)()
    conclude(list(benchmark.verdicts()))
