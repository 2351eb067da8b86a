"""Both detectors on honest clients and on attackers' streams, replayed over 5 calibration splits.

The clients of a split are drawn from the same few thousand rows, so they are not independent.
"""

import sys
from pathlib import Path
from statistics import median

import numpy as np

sys.path.insert(0, str(Path(__file__).parents[1]))  # Opacus installs a `benchmarks` of its own.

from benchmarks.runs import Lab, conclude
from mexmi_lab.preparation.truth import Origin, Truth
from shared.datasets.pool import Pool
from shared.files import read_array
from shared.models.bundle import Bundle
from shared.randomness import stream
from victim_service.detectors import Confidence, Prada
from victim_service.detectors.calibration import calibrate_prada
from victim_service.detectors.confidence import ConfidenceCalibration
from victim_service.detectors.pooled import suspects
from victim_service.ledger.accounts import Accounts
from victim_service.ledger.database import Database
from victim_service.ledger.history import History

SPLITS, ORDINARY, UNUSUAL, STREAMS = 5, 60, 20, 12
SEEDS = 1000
LENGTHS = {"cifar10": 2000, "fashion-mnist": 2000, "ag-news": 1000}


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
        }
        if self.spec.continuous:
            attackers |= {"jbda": {"budget": 400}, "t-rnd": {"budget": 400}}
            attackers |= {f"{n}-own": {"preset": n, "budget": 400} | own for n in ("jbda", "t-rnd")}
        attack = {"budget": 2 * SEEDS, "step": SEEDS}
        if self.spec.continuous:
            attack["recipe"] = {"epochs": 10, "min_steps": 200}
        scenario = self.lab.scenario(
            self.name,
            attack=attack,
            attackers=attackers,
            api={"detectors": []},
            honest={"clients": 1, "queries": 1},
        )
        for run in self.lab.evaluate(f"detection-{self.name}", scenario).runs:
            with Database.open(f"sqlite:///{self.lab.out}/cells/{run.cell}/ledger.db") as ledger:
                key, history, pages = Accounts(ledger).get("attacker 1").id, History(ledger), []
                while page := history.page(key, sum(map(len, pages))):
                    pages.append(Traffic(self.spec.features(page.inputs), page.raw_scores))
            yield run.attacker, sum(pages[1:], pages[0])

    def unusual(self):
        if self.spec.continuous:
            noise = stream(0, "pixel noise").normal(0, 4 / 255, self.inputs.shape)
            yield "brightness x0.9", self.seen(np.rint(0.9 * self.inputs).astype(np.uint8))
            yield "noise of 4/255", self.seen(self.spec.nudge(self.inputs, noise))

    def measure(self):
        attacks, altered = dict(self.attack_streams()), dict(self.unusual())
        right = self.honest.scores.argmax(axis=1) == self.labels
        hardest = np.argsort(np.bincount(self.labels, right) / np.bincount(self.labels))[:2]
        natural = self.pool[self.truth.pool_origins != Origin.FOREIGN]
        for split in range(SPLITS):
            rng = stream(split, "detection")
            chosen, rest = np.split(rng.permutation(len(self.labels)), [self.calibration_rows])
            sample, others = self.honest[chosen], self.honest[rest]
            rate = Prada().false_alarm_rate
            prada = Prada(delta=calibrate_prada(sample.features, sample.scores, split).delta(rate))
            confidence = Confidence(
                thresholds=ConfidenceCalibration.of(sample.scores).thresholds(rate / 2)
            )

            def note(name, traffic, detectors=(prada, confidence)):
                self.found.setdefault(name, []).append(first_alarm(detectors, traffic))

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
            for _ in range(STREAMS):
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
        for name, within in (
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


if __name__ == "__main__":
    lab = Lab(
        __doc__, lambda parser: parser.add_argument("--sets", nargs="+", default=list(LENGTHS))
    )
    verdicts = []
    for name in lab.options.sets:
        (bench := Bench(lab, name)).measure()
        verdicts += bench.verdicts()
    conclude(verdicts)
