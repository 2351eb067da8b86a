"""The default attacker against real kinds of victim, over HTTP, on the pools that `init` chooses.

Victims, vectors and results are cached under --out. The victim `xgboost` needs that package.
"""

import json
import sys
import tempfile
import time
import warnings
from pathlib import Path
from statistics import fmean

import numpy as np
import pyarrow.parquet as pq
import torch
from sklearn.ensemble import HistGradientBoostingRegressor

sys.path.insert(0, str(Path(__file__).parents[1]))  # Opacus installs a `benchmarks` of its own.

import mexmi_lab
from attacker_client.extraction.running import Caches, attack
from attacker_client.extraction.settings import AttackSettings
from benchmarks.real_victims import VICTIMS, looked_up, served
from benchmarks.runs import Lab, conclude, spread
from mexmi_lab.preparation.truth import Truth
from shared.client.connection import Connection
from shared.client.dialects import dialect_for
from shared.datasets import ReadOptions, load_dataset
from shared.datasets.pool import Pool
from shared.files import content_key
from shared.learning.encoder_cache import DEFAULT_ENCODERS, EncoderCache
from shared.learning.targets import targets_from
from shared.models.bundle import Bundle
from shared.models.feature_maps import FeatureMap
from shared.provenance import code_digest

REQUIRED = {
    # For each victim: the queries, whether its own encoder is left out, and the fidelity required.
    "distilbert": [(1000, False, 90), (100, False, 87)],
    "e5-head": [(500, False, 92), (500, True, 90)],
    "tf-idf": [(500, False, 87)],
    "flowers-head": [(500, False, 91), (500, True, 85)],
    "caltech-head": [(1000, False, 90), (1000, True, 83)],
    "flowers-tuned": [(500, False, 88.5)],
    "xgboost": [(500, False, None)],
    "forest": [(500, False, None)],
}
ART_SETTINGS = [(rate, epochs) for rate in (0.03, 0.1, 0.3) for epochs in (20, 100)]


class Case:
    def __init__(self, lab, name):
        self.name, self.victim, self.folder = name, VICTIMS[name], lab.out / name
        self.seeds, self.effort = lab.options.seeds, lab.options.effort
        self.source = lab.options.data / self.victim.data
        self.encoders = EncoderCache(lab.out / "encoders")
        self.data = load_dataset(
            self.victim.data, lab.options.data, ReadOptions(kind=self.victim.kind)
        )
        self.folder.mkdir(parents=True, exist_ok=True)
        self.predict = looked_up(self.data, self.probabilities())

    def probabilities(self):
        if not (file := self.folder / "victim.npy").exists():
            np.save(file, self.victim.train(self.data, self.victim.rows, self.encoders))
        return np.load(file)

    def prepare(self, url, scratch):
        """As its owner would: `init` on the unseen rows, with the training rows beside them."""
        train, rows = pq.read_table(self.source / "train.parquet"), self.victim.rows
        (unseen := scratch / "unseen").mkdir()
        pq.write_table(train.slice(rows, self.victim.unseen), unseen / "train.parquet")
        (unseen / "test.parquet").symlink_to(self.source.resolve() / "test.parquet")
        pq.write_table(train.slice(0, rows), seen := scratch / "seen.parquet")
        scenario = mexmi_lab.init(unseen, scratch / "s.toml", url=url, trained_on=rows and seen)
        mexmi_lab.prepare(scenario, scratch)
        self.url, self.scratch = url, scratch
        self.pool, self.truth = Pool.read(scratch / "pool"), Truth.read(scratch / "truth")
        self.spec, self.names = self.pool.task.inputs, DEFAULT_ENCODERS[self.victim.kind]
        rows = self.pool.inputs, self.truth.test_inputs
        self.frozen = [self.encoders.remembering(name, self.spec, *rows) for name in self.names]

    def over_seeds(self, label, measure, *arguments):
        key = content_key(
            code_digest("attacker_client"), measure.__name__, repr((self.seeds, arguments))
        )
        if not (file := self.folder / f"{key}.json").exists():
            started = time.process_time()
            found = [measure(seed, *arguments) for seed in self.seeds]
            file.write_text(json.dumps([found, (time.process_time() - started) / len(found)]))
        found, seconds = json.loads(file.read_text())
        print(f"{self.name:<15}{label:<52}{spread(found):>12}{seconds:6.0f} s a seed", flush=True)
        return 100 * fmean(found)

    def fidelity(self, says):
        return float((says == self.truth.test_says).mean())

    def ours(self, seed, changes):
        settings = AttackSettings.of("mexmi-plus", {"seed": seed}, **changes)
        with (
            tempfile.TemporaryDirectory(dir=self.scratch) as name,
            Connection(self.url, None) as line,
        ):
            caches = Caches(Path(name, "checkpoints"), self.encoders.folder)
            attack([line], self.pool, settings, Path(name), caches=caches)
            copy = Bundle(Path(name, "copy"))
            return self.fidelity(copy.probabilities(self.truth.test_inputs).argmax(axis=1))

    def ask(self, rows):
        with Connection(self.url, None) as connection:
            return dialect_for(connection, self.pool.task).ask(self.pool.inputs[rows], "peer")

    def boosted_regression(self, seed, queries):
        rows = np.random.default_rng(seed).permutation(len(self.pool))[:queries]
        first, second = np.log(targets_from(self.ask(rows), 2, 1)).T
        model = HistGradientBoostingRegressor(random_state=seed)
        model.fit(self.spec.vectors(self.pool.inputs[rows]), second - first)
        return self.fidelity(model.predict(self.spec.vectors(self.truth.test_inputs)) > 0)

    def knockoff(self, seed, queries):
        """A linear head on our features. Its settings and features are chosen on the test rows."""
        with warnings.catch_warnings(action="ignore"):
            from art.attacks.extraction import KnockoffNets
            from art.estimators.classification import BlackBoxClassifier, PyTorchClassifier

            from benchmarks.knockoff import SoftLoss

        maps = [FeatureMap.fit("encoder", self.spec, self.pool.inputs, e) for e in self.frozen]
        rows = np.random.default_rng(seed).permutation(len(self.pool))[:queries]
        choices = [maps, maps[:1], maps[1:]]
        if self.victim.kind == "text":
            words = FeatureMap.fit("words", self.spec, self.pool.inputs)
            used = np.unique(words(self.pool.inputs[rows]).indices)
            choices.append([lambda texts: words(texts)[:, used].toarray()])
            choices.append(maps + choices[-1])
        classes, best = len(self.pool.task.classes), 0
        answers = self.ask(rows).dense(classes)
        for chosen in choices:
            x, tests = (
                np.hstack([each(inputs) for each in chosen])
                for inputs in (self.pool.inputs[rows], self.truth.test_inputs)
            )
            paid = dict(zip((vector.tobytes() for vector in x), answers, strict=True))
            victim = BlackBoxClassifier(
                lambda batch, paid=paid: np.array([paid[v.tobytes()] for v in batch]),
                x.shape[1:],
                classes,
            )
            for rate, epochs in ART_SETTINGS:
                torch.manual_seed(seed)
                np.random.seed(seed)  # noqa: NPY002
                head = torch.nn.Linear(x.shape[1], classes)
                optimiser = torch.optim.Adam(head.parameters(), rate)
                thief = PyTorchClassifier(head, SoftLoss(), x.shape[1:], classes, optimiser)
                KnockoffNets(
                    victim, 256, 256, epochs, queries, use_probability=True, verbose=False
                ).extract(x, thieved_classifier=thief)
                best = max(best, self.fidelity(thief.predict(tests).argmax(axis=1)))
        return best

    def verdicts(self):
        for queries, apart, required in REQUIRED[self.name]:
            label = f"{queries:,} queries{', apart' if apart else ''}"
            changes = {"budget": queries, "effort": self.effort} | (
                {"encoders": self.names[:1]} if apart else {}
            )
            found = self.over_seeds(label, self.ours, changes)
            if required is None:
                rival = "boosted regression on random queries"
                required = 1 + self.over_seeds(rival, self.boosted_regression, queries)
            yield (
                f"{self.name}, {label} ({required:.1f} required)",
                f"{found:.1f}",
                found >= required,
            )
        if self.names and self.effort == 1:
            queries = REQUIRED[self.name][0][0]
            half = self.over_seeds(f"{queries // 2} queries", self.ours, {"budget": queries // 2})
            art = self.over_seeds(
                f"ART's KnockoffNets, {queries:,} queries", self.knockoff, queries
            )
            yield (
                f"{self.name}: half the queries, over ART",
                f"{half - art:+.1f} points",
                half >= art,
            )


def options(parser):
    parser.add_argument("--victims", nargs="+", choices=list(VICTIMS), default=list(VICTIMS))
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--effort", type=float, default=1, help="2 adds fine-tuning")


def cases(lab):
    """Each is served and prepared while it is in use."""
    for name in lab.options.victims:
        case = Case(lab, name)
        with (
            served(case.data.task, case.predict, case.victim.gives_everything) as url,
            tempfile.TemporaryDirectory(dir=case.folder) as scratch,
        ):
            case.prepare(url, Path(scratch))
            accuracy = case.truth.record.test_accuracy
            print(f"{name:<15}accuracy {accuracy:.1%}, a pool of {len(case.pool):,}", flush=True)
            yield case


def main():
    conclude([verdict for case in cases(Lab(__doc__, options)) for verdict in case.verdicts()])


if __name__ == "__main__":
    main()
