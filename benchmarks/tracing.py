"""Tracing copies made over HTTP, as one key among 1,000, at one false accusation in a million.

Victims, copies' verdicts and encoders' vectors are cached under --out.
"""

import json
import math
import sys
import tempfile
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import cached_property
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).parents[1]))  # Opacus installs a `benchmarks` of its own.

from attacker_client.extraction.loop import PrivilegedInputs
from attacker_client.extraction.running import Caches, attack, copy_taught_by
from attacker_client.extraction.settings import AttackSettings
from benchmarks.runs import Lab, conclude, spread
from mexmi_lab.preparation.truth import Truth
from mexmi_lab.processes.deployment import LocalDeployment
from mexmi_lab.scenario.schema import Defence
from mexmi_lab.tracing import evidence
from mexmi_lab.tracing.running import FALSE_ACCUSATION_RATE, tracer_for
from mexmi_lab.tracing.suspects import disguised
from shared.client.connection import Connection
from shared.client.dialects import dialect_for
from shared.datasets.pool import Pool
from shared.files import content_key
from shared.learning.checkpoints import load_checkpoint
from shared.learning.encoder_cache import EncoderCache
from shared.models.bundle import Bundle
from shared.protocols.answers import Answers
from shared.provenance import lab_digest
from shared.randomness import stream
from victim_service.policy.base import key_seeds

KEYS, TRIALS, UNSEEN_ROWS = 1000, 10_000, 6000
PLUS, NETWORK = (
    {"preset": "mexmi-plus"},
    {"preset": "random", "step": 10**6, "recipe": {"epochs": 20}},
)
CASES = {
    # For each scenario: the thief, and the queries that must suffice with scores and with labels.
    "banking77-head": (PLUS, 250, 1500),
    "caltech-head": (PLUS, 250, 1500),
    "cifar10": (NETWORK, 2000, 1500),
}
MOST_LOSS = {False: 0.003, True: 0.005}
EVASION_QUERIES = 1000


class Teacher:
    """Stands in for an API."""

    def __init__(self, answer):
        self.answer = answer

    def batch_rows(self, inputs):
        return 256

    def ask(self, inputs, idempotency_key):
        return self.answer(inputs)


class Case:
    def __init__(self, lab, name):
        self.name, self.seeds, self.prepared = name, lab.options.seeds, lab.prepared(name)
        self.pool, self.truth = (
            Pool.read(self.prepared / "pool"),
            Truth.read(self.prepared / "truth"),
        )
        self.encoders, self.spec = lab.out / "cache/models/encoders", self.pool.task.inputs
        self.victim = Bundle(self.prepared / "victim")
        for encoder in self.settings(0, 100).encoders_for(self.spec.kind):
            rows = self.pool.inputs, self.truth.test_inputs
            EncoderCache(self.encoders).remembering(encoder, self.spec, *rows)

    def settings(self, seed, budget, **changes):
        thief = CASES[self.name][0] | changes
        return AttackSettings.of(thief.pop("preset"), {"seed": seed, "budget": budget}, **thief)

    @contextmanager
    def served(self, keys=1, label_only=False):
        defence = Defence(perturb=["mark"], label_only=label_only, detectors=())
        with tempfile.TemporaryDirectory(dir=self.prepared) as name, ExitStack() as stack:
            opened = LocalDeployment.open(self.prepared / "victim", defence, Path(name))
            self.deployment = stack.enter_context(opened)
            secrets = self.deployment.keys_for("thief", keys)
            url = stack.enter_context(self.deployment.served())
            self.caches = Caches(Path(name, "checkpoints"), self.encoders)
            yield [stack.enter_context(Connection(url, secret)) for secret in secrets]

    def steal(self, lines, settings):
        folder = self.deployment.folder / "attack"
        attack(lines, self.pool, settings, folder, caches=self.caches)
        return load_checkpoint(folder / "copy", self.pool.task)

    def taught(self, answer, settings):
        return copy_taught_by(Teacher(answer), self.pool, settings, PrivilegedInputs(), self.caches)

    def verdict(self, predict):
        """Whether it was traced, the evidence in powers of ten, and its fidelity."""
        tracer = tracer_for(self.deployment.database, None, among=KEYS)
        found = tracer.trace(predict, "the copy")
        strength = -min(found.group_log10_chance, *(key.log10_chance for key in found.keys))
        fidelity = (predict(self.truth.test_inputs).argmax(axis=1) == self.truth.test_says).mean()
        return bool(found.named_keys or found.group), strength, float(fidelity)

    def over_seeds(self, measure, *arguments):
        """`measure` gives a verdict for each of some labels. Returns if each was always traced."""
        by_seed = []
        for seed in self.seeds:
            key = content_key(lab_digest(), measure.__name__, seed, repr(arguments))
            if not (file := self.prepared / f"trace-{key}.json").exists():
                file.write_text(json.dumps(measure(seed, *arguments)))
            by_seed.append(json.loads(file.read_text()))
        always = {}
        for label in by_seed[0]:
            traced, strengths, fidelities = zip(*(each[label] for each in by_seed), strict=True)
            print(
                f"{self.name:<15}{label:<44}traced {sum(traced)} of {len(traced)}, chance "
                f"10^-({spread(strengths, 1)}), fidelity {spread(fidelities)}",
                flush=True,
            )
            always[label] = all(traced)
        return always

    def plain(self, seed, queries, label_only):
        with self.served(label_only=label_only) as lines:
            copy = self.steal(lines, self.settings(seed, queries))
            given = "labels alone" if label_only else "scores"
            return {f"{given}, {queries:,} queries": self.verdict(copy.probabilities)}

    def accuracy_loss(self, label_only):
        """On unseen rows that did not calibrate it, as the mean over 50 keys."""
        policy = Defence(perturb=["mark"], label_only=label_only).policy
        policy, (inputs, labels, scores) = policy.calibrated(self.victim.folder), self.unseen
        marked = (
            policy.apply(scores, lambda key=key: key_seeds(b"", key, self.spec, inputs))
            for key in range(50)
        )
        right = np.mean([answers.labels[:, 0] == labels for answers in marked])
        return (scores.argmax(axis=1) == labels).mean() - right

    @cached_property
    def unseen(self):
        truth, pooled = self.truth, self.truth.record.setup.pool.non_members
        inputs = [truth.test_inputs, truth.spare_inputs[:pooled], truth.honest_inputs]
        labels = [truth.test_labels, truth.spare_labels[:pooled], truth.honest_labels]
        inputs, labels = (np.concatenate(parts)[:UNSEEN_ROWS] for parts in (inputs, labels))
        return inputs, labels, self.victim.probabilities(inputs)

    def dawn_queries(self, loss):
        """The fewest that DAWN could need at this loss: if the copy keeps all of its marks."""
        marks = math.log(KEYS / FALSE_ACCUSATION_RATE) / math.log(len(self.pool.task.classes) - 1)
        return math.ceil(marks) * self.truth.record.test_accuracy / max(loss, 1e-4)

    def innocents(self, seed):
        """The share of p-values under 0.1, 0.01 and 0.001, for fresh signs on real queries."""
        with self.served() as lines:
            copy = self.steal(lines, self.settings(seed, 250))
            marked = tracer_for(self.deployment.database, None).log.of(1)
            labels = self.truth.victim_labels[:250]
            inputs = self.truth.victim_inputs[:250]
            pool = Pool.of(self.pool.task, inputs)
            teacher = Teacher(
                lambda rows: Answers.of_labels(
                    labels[pool.rows(Pool.of(pool.task, rows).ids(np.arange(len(rows))))]
                )
            )
            independent = copy_taught_by(
                teacher, pool, self.settings(seed, 250), PrivilegedInputs(), self.caches
            )
            suspects = [
                each.probabilities(marked.inputs) for each in (copy, self.victim, independent)
            ]
        answers = [np.take_along_axis(scores, marked.classes, axis=1) for scores in suspects]
        rng, found = stream(seed, "innocents"), []
        for trial in range(TRIALS):
            signs, coins = (
                rng.choice([-1, 1], each.shape) for each in (marked.signs, marked.coins)
            )
            other = replace(marked, signs=signs, coins=coins * np.abs(marked.coins))
            found.append(evidence.log_evidence(evidence.wealth_of(other, answers[trial % 3])))
        return {
            level: float((np.exp(-np.array(found)) <= level).mean()) for level in (0.1, 0.01, 0.001)
        }

    def evasions(self, seed):
        settings, classes = self.settings(seed, EVASION_QUERIES), len(self.pool.task.classes)
        with self.served() as lines:
            copy = self.steal(lines, settings)
            sent = set(tracer_for(self.deployment.database, None).log.of(1).inputs)

            def refusing(tidy):
                def predict(texts):
                    asked = [tidy(text) not in sent for text in disguised(self.spec, texts)]
                    return copy.probabilities(texts) * np.array(asked)[:, None]

                return predict

            def answers_of_copy(inputs):
                return Answers.best_of(copy.probabilities(inputs), 5)

            everything = settings.replace(budget=len(self.pool), strategy="random", initial=10**6)
            found = {
                "no evasion": self.verdict(copy.probabilities),
                "showing only labels": self.verdict(
                    lambda x: np.eye(classes)[copy.probabilities(x).argmax(axis=1)]
                ),
                "refusing the inputs that it sent": self.verdict(refusing(str)),
                "the same, after tidying spaces": self.verdict(refusing(str.strip)),
                "a second copy, from the first": self.verdict(
                    self.taught(answers_of_copy, everything).probabilities
                ),
            }
        with self.served() as lines:
            copy = self.steal(lines, settings.replace(labels_only=True))
            found["dropping the scores"] = self.verdict(copy.probabilities)
        with self.served(keys=20) as lines:
            found["20 keys"] = self.verdict(self.steal(lines, settings).probabilities)
        with self.served(keys=2) as lines:
            dialects = [dialect_for(line, self.pool.task) for line in lines]

            def averaged(inputs):
                name = content_key(self.spec.fingerprints(inputs))
                mean = np.mean([each.ask(inputs, name).dense(classes) for each in dialects], axis=0)
                return Answers.served(mean, 5, 3, False)

            found["averaging two keys, at twice the queries"] = self.verdict(
                self.taught(averaged, settings).probabilities
            )
        with self.served() as lines:
            regularised = {"preset": "random", "step": 10**6, "network": {"kind": "tf-idf", "c": 1}}
            copy = self.steal(lines, self.settings(seed, EVASION_QUERIES, **regularised))
            found["heavy regularisation"] = self.verdict(copy.probabilities)
        return found

    def verdicts(self, parts):
        for label_only, queries in zip((False, True), CASES[self.name][1:], strict=True):
            if ("labels" if label_only else "scores") not in parts:
                continue
            ((label, traced),) = self.over_seeds(self.plain, queries, label_only).items()
            loss = self.accuracy_loss(label_only)
            yield (
                f"{self.name}, {label}",
                f"{100 * loss:.2f} points lost",
                traced and loss <= MOST_LOSS[label_only],
            )
            if (dawn := self.dawn_queries(loss)) < 4 * queries:
                (traced,) = self.over_seeds(self.plain, int(dawn / 4), label_only).values()
            yield f"{self.name}, {label}: a quarter of DAWN's", f"DAWN needs {dawn:,.0f}", traced
        if "fewer" in parts:
            self.over_seeds(self.plain, CASES[self.name][1] * 2 // 5, False)
        if self.name == "banking77-head" and "innocents" in parts:
            for level, share in self.innocents(0).items():
                yield f"innocent suspects with p ≤ {level}", f"{share:.4f}", share <= level
        if self.name == "banking77-head" and "evasions" in parts:
            self.over_seeds(self.evasions)


def options(parser):
    parts = ["scores", "labels", "fewer", "innocents", "evasions"]
    parser.add_argument("--scenarios", nargs="+", choices=list(CASES), default=list(CASES))
    parser.add_argument("--parts", nargs="+", choices=parts, default=parts)
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])


def main():
    lab = Lab(__doc__, options)
    cases = (Case(lab, name) for name in lab.options.scenarios)
    conclude([verdict for case in cases for verdict in case.verdicts(lab.options.parts)])


if __name__ == "__main__":
    main()
