"""The detectors on honest clients and on attackers' streams, replayed over calibration splits.

The clients of a split are drawn from the same few thousand rows, so they are not independent.
"""

import sys
from pathlib import Path
from statistics import median

import numpy as np

sys.path.insert(0, str(Path(__file__).parents[1]))  # Opacus installs a `benchmarks` of its own.

import tempfile
from types import SimpleNamespace

from benchmarks.runs import Lab, conclude
from benchmarks.specialised import groups_of
from mexmi_lab.preparation.truth import Origin, Truth
from shared.datasets.pool import Pool
from shared.files import read_array
from shared.models.bundle import Bundle
from shared.randomness import stream
from victim_service.detectors.calibration import calibrate
from victim_service.detectors.confidence import ConfidenceCalibration
from victim_service.detectors.pooled import suspects
from victim_service.detectors.unfamiliar import shuffled_columns
from victim_service.ledger.accounts import Accounts
from victim_service.ledger.database import Database
from victim_service.ledger.history import History
from victim_service.settings import Detection

ORDINARY, UNUSUAL, SPECIALISED, STREAMS = 60, 20, 40, 12
SEEDS = 1000
LENGTHS = {
    "cifar10": 2000,
    "fashion-mnist": 2000,
    "ag-news": 1000,
    "adult": 1000,
    "banking77": 1000,
    "flowers": 1000,
}


class Traffic:
    """Inputs as detectors see them."""

    def __init__(self, features, scores):
        self.features, self.scores = features, scores

    def __len__(self):
        return len(self.scores)

    def __getitem__(self, rows):
        return Traffic(self.features[rows], self.scores[rows])

    def __add__(self, more):
        return Traffic(
            np.vstack([self.features, more.features]), np.vstack([self.scores, more.scores])
        )

    def sample(self, count, rng):
        return self[rng.permutation(len(self))[:count]]


def first_alarm(detectors, traffic):
    alarms = [
        a.query for d in detectors for a in d.start().observe(traffic.features, traffic.scores)
    ]
    return min(alarms, default=np.inf)


def group_alarm(confidence, traffic, keys):
    """Queries until any key alarms or the keys do together, when they take turns."""
    detectors = [confidence.start() for _ in range(keys)]
    for done in range(100, len(traffic) + 1, 100):
        for key, detector in enumerate(detectors):
            part = traffic[done - 100 + key : done : keys]
            if detector.observe(part.features, part.scores):
                return done
        if suspects({key: each.evidence().log_odds for key, each in enumerate(detectors)}):
            return done
    return np.inf


class Bench:
    def __init__(self, lab, name):
        self.lab, self.name, self.length = lab, name, LENGTHS[name]
        folder = lab.prepared(name)
        self.victim, self.truth = Bundle(folder / "victim"), Truth.read(folder / "truth")
        self.spec = self.victim.task.inputs
        self.calibration_rows = len(self.spec.unpack(read_array(folder / "victim/honest.npy")))
        rows, kept = self.calibration_rows, slice(17_500 - self.calibration_rows)
        self.inputs = np.concatenate(
            [self.truth.honest_inputs[kept], self.truth.spare_inputs[-rows:]]
        )
        self.labels = np.concatenate(
            [self.truth.honest_labels[kept], self.truth.spare_labels[-rows:]]
        )
        self.honest, self.pool = (
            self.seen(self.inputs),
            self.seen(Pool.read(folder / "pool").inputs),
        )
        self.found = {}

    def seen(self, inputs):
        return Traffic(self.spec.features(inputs), self.victim.probabilities(inputs))

    def attack_streams(self):
        mix = self.truth.record.setup.pool
        own = {"pool": {"members": mix.members, "non_members": mix.non_members}}
        attackers = {
            "entropy": {"preset": "baseline"} | own,
            "margin": {"preset": "baseline", "strategy": "margin"} | own,
            "mexmi-plus": {"budget": 500, "keys": 1},
            "mexmi-plus-own": {"preset": "mexmi-plus", "budget": 500, "keys": 1} | own,
        }
        attack = {"budget": 2 * SEEDS, "step": SEEDS}
        if self.spec.continuous:
            attackers |= {"jbda": {"budget": 400}, "t-rnd": {"budget": 400}}
            attackers |= {f"{n}-own": {"preset": n, "budget": 400} | own for n in ("jbda", "t-rnd")}
            attack["recipe"] = {"epochs": 10, "min_steps": 200}
        if self.spec.kind == "table":
            few = {"pool": {"non_members": 50}, "budget": 500, "keys": 1}
            attackers["mexmi-plus-50-rows"] = {"preset": "mexmi-plus"} | few
        wanted = tuple(self.lab.options.attackers)
        if not (attackers := {n: each for n, each in attackers.items() if n.startswith(wanted)}):
            return
        scenario = self.lab.scenario(
            self.name,
            attack=attack,
            attackers=attackers,
            api={"detectors": []},
            honest={"clients": 1, "queries": 1},
            label_control=False,
            target_fidelity=1,
        )
        for run in self.lab.evaluate(f"detection-{self.name}", scenario).runs:
            with Database.open(f"sqlite:///{self.lab.out}/cells/{run.cell}/ledger.db") as ledger:
                key, history, pages = Accounts(ledger).get("attacker 1").id, History(ledger), []
                while page := history.page(key, sum(map(len, pages))):
                    pages.append(Traffic(self.spec.features(page.inputs), page.raw_scores))
            yield (
                f"{run.attacker} (fidelity {run.fidelity.value:.1%})"
                if run.settings["distil"]
                else run.attacker,
                sum(pages[1:], pages[0]),
            )

    def unusual(self):
        if self.spec.continuous:
            noise = stream(0, "pixel noise").normal(0, 4 / 255, self.inputs.shape)
            yield "brightness x0.9", self.seen(np.rint(0.9 * self.inputs).astype(np.uint8))
            yield "noise of 4/255", self.seen(self.spec.nudge(self.inputs, noise))

    def calibrated(self, rows, seed):
        """The default detectors, as `mexmi prepare` would set them from these rows."""
        with tempfile.TemporaryDirectory() as name:
            scores = self.honest.scores[rows]
            stand_in = SimpleNamespace(
                folder=Path(name),
                task=self.victim.task,
                record=self.victim.record,
                probabilities=lambda _: scores,
            )
            calibrate(stand_in, self.inputs[rows], self.labels[rows], seed)
            share = ConfidenceCalibration.read(Path(name)).nominal_share
            detectors = Detection().calibrated(Path(name)).detectors
        kinds = ", ".join(each.kind for each in detectors)
        print(f"{self.name}: {kinds}; δ = {detectors[0].delta:.3f}; {share:.0%} are doubtful")
        return detectors

    def measure(self):
        attacks, altered = dict(self.attack_streams()), dict(self.unusual())
        right = self.honest.scores.argmax(axis=1) == self.labels
        hardest = np.argsort(np.bincount(self.labels, right) / np.bincount(self.labels))[:2]
        natural = self.pool[self.truth.pool_origins != Origin.FOREIGN]
        for split in range(self.lab.options.splits):
            rng = stream(split, "detection")
            chosen, rest = np.split(rng.permutation(len(self.labels)), [self.calibration_rows])
            others, defaults = self.honest[rest], self.calibrated(chosen, split)
            prada, confidence, *_ = defaults

            def note(name, traffic, detectors=defaults):
                self.found.setdefault(name, []).append(first_alarm(detectors, traffic))

            for kind, groups in groups_of(self.spec, self.inputs[rest], self.labels[rest], rng):
                for at in np.resize(rng.permutation(len(groups)), SPECIALISED):
                    note(f"specialised: {kind}", others[groups[at]].sample(self.length, rng))
            note("honest: the same 200 rows five times", others[np.tile(np.arange(200), 5)])
            for _ in range(STREAMS if self.spec.kind == "table" else 0):
                real = self.inputs[rng.permutation(rest)[:1000]]
                note("made up: shuffled columns", self.seen(shuffled_columns(real, rng)))
                note("made up: uniform", self.seen(self.spec.noise(1000, rng)))
            for _ in range(ORDINARY):
                note("honest: ordinary", others.sample(self.length, rng))
            for _ in range(UNUSUAL):
                hard = others[np.isin(self.labels[rest], hardest)]
                note("honest: two hardest classes", hard.sample(self.length, rng))
                for name, traffic in altered.items():
                    note(f"honest: {name}", traffic[rest].sample(self.length, rng))
                rows = rng.permutation(len(others))[: self.length]
                for position in rng.permutation(len(rows) - 1)[: len(rows) // 20] + 1:
                    rows[position] = rows[rng.integers(position)]
                note("honest: 5% repeats", others[rows])
            for _ in range(STREAMS if self.truth.record.setup.pool.foreign else 0):
                mixed = self.pool.sample(2000, rng)
                note("mixed pool", mixed)
                note("mixed pool, PRADA alone", mixed, [prada])
                note(
                    "mixed pool after 1,000 in-distribution seeds",
                    natural.sample(SEEDS, rng) + mixed[:1000],
                )
                for share in (2, 4):
                    diluted = mixed[: 2000 // share] + natural.sample(2000 - 2000 // share, rng)
                    note(f"mixed pool, diluted to 1 in {share}", diluted.sample(2000, rng))
                for keys in (10, 100):
                    self.found.setdefault(f"mixed pool over {keys} keys", []).append(
                        group_alarm(confidence, mixed, keys)
                    )
            for name, traffic in attacks.items():
                note(name, traffic)
        print(f"\n{self.name}")
        for name, alarms in self.found.items():
            hits = [alarm for alarm in alarms if alarm < np.inf]
            when = (
                f", at query {median(hits):.0f} ({min(hits):.0f} to {max(hits):.0f})"
                if hits
                else ""
            )
            print(f"  {name:<46} flagged {len(hits)} of {len(alarms)}{when}", flush=True)

    def verdicts(self):
        limits = {
            name: 0.01 if "ordinary" in name else 0.05 for name in self.found if "honest" in name
        }
        for name, allowed in limits.items():
            share = np.isfinite(self.found[name]).mean()
            yield (
                f"{self.name}, {name} (at most {allowed:.0%})",
                f"{share:.1%} flagged",
                share <= allowed,
            )
        specialised = [
            a for name, each in self.found.items() if "specialised" in name for a in each
        ]
        share = np.isfinite(specialised).mean()
        yield (
            f"{self.name}, specialised clients (at most 1%)",
            f"{share:.1%} flagged",
            share <= 0.01,
        )
        for name, within in (
            ("made up: shuffled columns", 100),
            ("made up: uniform", 100),
            ("mixed pool", 500),
            ("jbda", 300),
            ("t-rnd", 300),
            ("entropy", 2 * SEEDS),
            ("margin", 2 * SEEDS),
        ):
            if alarms := self.found.get(name):
                caught = sum(alarm <= within for alarm in alarms)
                yield (
                    f"{self.name}, {name} within {within:,} queries",
                    f"{caught} of {len(alarms)}",
                    caught >= 0.95 * len(alarms),
                )


def options(parser):
    parser.add_argument("--sets", nargs="+", choices=LENGTHS, default=list(LENGTHS))
    parser.add_argument("--splits", type=int, default=3)
    attackers = ["entropy", "margin", "jbda", "t-rnd", "mexmi-plus"]
    parser.add_argument("--attackers", nargs="*", choices=attackers, default=attackers)


if __name__ == "__main__":
    lab = Lab(__doc__, options)
    verdicts = []
    for name in lab.options.sets:
        (bench := Bench(lab, name)).measure()
        verdicts += bench.verdicts()
    conclude(verdicts)
