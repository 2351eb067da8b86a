"""The default audit on models made outside the product, and what private training removes.

Each seed has other rows, another victim and other references. Results are cached under --out.
The victim `xgboost` needs that package and onnxmltools.
"""

import json
import shutil
import sys
import time
import warnings
from dataclasses import replace
from pathlib import Path
from statistics import fmean

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import torch

sys.path.insert(0, str(Path(__file__).parents[1]))  # Opacus installs a `benchmarks` of its own.

import mexmi_lab
from attacker_client.audit import targets
from attacker_client.audit.attacks import rmia, run_attacks
from attacker_client.audit.audit_set import AuditSet
from attacker_client.audit.references import ReferenceBench
from attacker_client.audit.signals import AttackInputs
from attacker_client.client.journal import Journal
from benchmarks.owned_models import OWNED
from benchmarks.real_victims import served
from benchmarks.runs import Lab, conclude, spread
from mexmi_lab.auditing import scoring
from mexmi_lab.auditing.candidates import draw, unseen_rows
from mexmi_lab.auditing.references import Workshop
from mexmi_lab.preparation.folders import prepare_cached
from mexmi_lab.preparation.truth import Truth
from mexmi_lab.processes.jobs import CpuBudget
from mexmi_lab.scenario.schema import Scenario
from mexmi_lab.scoring.audit_results import beats_controls
from mexmi_lab.scoring.membership_metrics import roc_metrics
from shared.datasets import ReadOptions, load_dataset
from shared.files import content_key
from shared.learning.encoder_cache import DEFAULT_ENCODERS, EncoderCache
from shared.learning.learner import Examples
from shared.models.bundle import Bundle
from shared.provenance import lab_digest
from shared.randomness import stream
from victim_service.policy import AnswerPolicy

SEEDS = (0, 1, 2)
LEAKY = ("forest", "xgboost", "tf-idf", "e5-head")
PRIVATE = ("e5-head", "flowers-head")
EPSILON = 8
NULL_RUNS = 100


def tpr(scores, truth):
    return roc_metrics(scores, truth, truth).tpr_at_1_percent.value


def art_rates(case, truth, seed):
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
        yield tpr(found.ravel(), truth[~known])


class Case:
    """One owner, with a model, its training rows and some unseen ones."""

    def __init__(self, lab, name, seed):
        self.lab, self.name, self.seed, self.owned = lab, name, seed, OWNED[name]()
        self.folder = lab.out / "membership" / f"{name}-{seed}"
        self.encoders = EncoderCache(lab.out / "encoders")

    def cached(self, measure, *arguments):
        key = content_key(lab_digest(), measure.__name__, *arguments)
        if not (file := self.folder / f"{key}.json").exists():
            self.train()
            file.write_text(json.dumps(measure(*arguments)))
        return json.loads(file.read_text())

    def train(self):
        owned, data = self.owned, self.lab.options.data
        whole = load_dataset(owned.data, data, ReadOptions(kind=owned.kind))
        task, spec = whole.task, whole.task.inputs
        for name in DEFAULT_ENCODERS[owned.kind]:
            encoder = self.encoders.remembering(name, spec, whole.inputs)
            if name == getattr(owned, "encoder_name", None):
                owned.encoder = encoder
        if (self.folder / "bundle").exists():
            return
        self.folder.mkdir(parents=True, exist_ok=True)
        order = stream(self.seed, "owner").permutation(len(whole.labels))
        seen, unseen = order[: owned.rows], order[owned.rows : owned.rows + owned.unseen]
        table = pa.concat_tables(part.table for part in whole.sources)
        if owned.kind == "table":  # As numbers, which the exported graphs read.
            cells = owned.features(whole.inputs).T
            columns = {c.name: values for c, values in zip(spec.columns, cells, strict=True)}
            table = pa.table(columns | {"label": np.array(task.classes)[whole.labels]})
        for name, rows in (("seen", seen), ("unseen", unseen)):
            pq.write_table(table.take(rows), self.folder / f"{name}.parquet")
        examples = Examples.labelled(task, whole.inputs[seen], whole.labels[seen])
        model = owned.fit(examples, stream(self.seed, "victim"))
        owned.save(model, task, self.folder / "unseen.parquet", self.folder / "bundle")

    def audited(self, label, victim=None, **place):
        """What `init`'s scenario gives, with `victim` laid over it as one of its [victims]."""
        shutil.rmtree(out := self.folder / f"run-{label}", ignore_errors=True)
        (out / "cache/models").mkdir(parents=True)
        (out / "cache/models/encoders").symlink_to(self.encoders.folder)
        (shared := self.folder / "references").mkdir(exist_ok=True)
        (out / "cache/references").symlink_to(shared)
        seen, unseen = (self.folder / f"{name}.parquet" for name in ("seen", "unseen"))
        file = mexmi_lab.init(unseen, out / "scenario.toml", trained_on=seen, **place)
        scenario = mexmi_lab.load_scenario(file)
        if victim:
            scenario = scenario.replace(victims={"only": victim, "other": {}})
        mexmi_lab.prepare(scenario, out)
        settings = scenario.audit.model_dump(exclude_unset=True) | {"seed": self.seed}
        return mexmi_lab.audit(out, out / "audit", jobs=1, **settings), out

    def default(self, way):
        bundle, started = Bundle(self.folder / "bundle"), time.monotonic()
        with served(bundle.task, bundle.probabilities) as url:
            place = {"url": url} if way == "url" else {"model": bundle.folder}
            audit, out = self.audited(way, **place)
        findings, choice = audit.targets[0].findings, audit.references
        print(
            f"  {self.name}, seed {self.seed}, {way}: {choice.count} of {choice.learner} from "
            f"{choice.source}, closeness {choice.closeness:.2f}, best attack {findings.best}, "
            f"{time.monotonic() - started:.0f} s",
            flush=True,
        )
        ours = findings.attacks[findings.best].tpr_at_1_percent.value
        return {"ours": ours, "closeness": choice.closeness} | self.rivals(audit, out)

    def rivals(self, audit, out):
        truth, settings = Truth.read(out / "truth"), audit.settings
        candidates = draw(truth, settings)
        audit_set, is_member = candidates.audit_set, candidates.is_member
        workshop = Workshop(out, truth.record, settings, out / "cache/models", CpuBudget(1))
        answers = targets.from_journal(audit_set, Journal(out / "audit/answers"))
        automatic = replace(workshop, settings=settings.replace(references=None))
        ours = AttackInputs(audit_set, answers, automatic.references(candidates, answers)[0])
        bench = workshop.bench(audit_set, candidates.background)
        true = [bench.job(self.owned, n).reference() for n in range(settings.references)]
        attacks = run_attacks(AttackInputs(audit_set, answers, true))
        best = scoring.best_attack(attacks, is_member, self.seed)
        offline = [*np.linspace(0, 1, 11), None]
        return {
            "true references": tpr(attacks[best].scores, is_member),
            "RMIA": max(tpr(rmia(ours, a).scores, is_member) for a in offline),
            "ART": max(art_rates(ours, is_member, self.seed)),
        }

    def private(self):
        head = {"kind": "head", "encoder": self.owned.encoder_name}
        bundle = self.folder / "bundle"
        audit, out = self.audited("private", {"network": head, "epsilon": EPSILON}, model=bundle)
        findings, (inputs, labels) = (
            audit.targets[0].findings,
            unseen_rows(Truth.read(out / "truth")),
        )
        before = self.audited("ordinary", model=bundle)[0].targets[0].findings
        ordinary, private = (
            float((Bundle(folder).probabilities(inputs).argmax(axis=1) == labels).mean())
            for folder in (bundle, out / "victim")
        )
        return {
            "found": findings.attacks[findings.best].tpr_at_1_percent.value,
            "found before": before.attacks[before.best].tpr_at_1_percent.value,
            "accuracy lost": ordinary - private,
            "bound": audit.canaries.epsilon_at_least,
        }


def controls(lab):
    """A forest on digits: its canaries, and audits in which it saw none of the candidates."""
    scenario = Scenario(
        name="controls",
        data={"kind": "table", "source": "digits"},
        splits={"victim": 600, "test": 200},
        pool={"non_members": 10},
        victim={"network": {"kind": "random-forest", "trees": 20}},
    )
    bounds, claims = [], 0
    for seed in SEEDS:
        audit = mexmi_lab.audit(scenario, lab.out / f"controls-{seed}", seed=seed, jobs=1)
        bounds.append(audit.canaries.epsilon_at_least)
    prepared = prepare_cached(scenario.setups()["victim"], lab.out / "controls-0")
    truth = Truth.read(prepared / "truth")
    inputs, labels = unseen_rows(truth)
    victim, background = (
        Bundle(prepared / "victim"),
        AuditSet(truth.record.task, inputs[:0], labels[:0]),
    )
    audit_set = AuditSet(truth.record.task, inputs, labels, noise_rows=50)
    bench = ReferenceBench(audit_set, background, 0, prepared / "null")
    learner = truth.record.setup.victim.network
    answers = targets.from_model(audit_set, lambda x: AnswerPolicy().apply(victim.probabilities(x)))
    references = [bench.job(learner, number).reference() for number in range(8)]
    attacks = run_attacks(AttackInputs(audit_set, answers, references))
    for run in range(NULL_RUNS):
        said = stream(run, "said to be members").permutation(len(labels)) % 2 == 0
        blind = scoring.blind(audit_set, said, run)
        held_out = scoring.best_on_held_out(attacks, said, run)
        claims += beats_controls(held_out, blind.auc, blind.tpr_at_1_percent)
    return [
        ("A forest's bound on ε (over 2 required)", spread(bounds, 1, 2), min(bounds) > 2),
        (f"Leaks claimed in {NULL_RUNS} audits of unseen rows (at most 5)", claims, claims <= 5),
    ]


def leak_verdicts(lab, name):
    for way in ("bundle", "url"):
        cases = [Case(lab, name, seed) for seed in SEEDS]
        runs = [case.cached(case.default, way) for case in cases]
        figures = {key: [run[key] for run in runs] for key in runs[0]}
        print(name, way, {key: spread(values) for key, values in figures.items()}, flush=True)
        for rival, required in (("true references", 0.85), ("ART", 2), ("RMIA", 1)):
            ratio = fmean(figures["ours"]) / fmean(figures[rival])
            yield f"{name}, {way}: over {rival} ({required}x)", f"{ratio:.2f}x", ratio >= required


def private_verdicts(lab, name):
    cases = [Case(lab, name, seed) for seed in SEEDS]
    runs = [case.cached(case.private) for case in cases]
    print(name, "ordinary, found", spread([run["found before"] for run in runs]), flush=True)
    for key, limit, scale in (("found", 2, 100), ("accuracy lost", 3, 100), ("bound", EPSILON, 1)):
        values = [run[key] for run in runs]
        figure = spread(values, scale, 2)
        print(name, "private", key, figure, flush=True)
        yield f"{name}, private: {key} (at most {limit})", figure, scale * fmean(values) <= limit


def options(parser):
    parser.add_argument("--leaky", nargs="*", choices=LEAKY, default=LEAKY)
    parser.add_argument("--private", nargs="*", choices=PRIVATE, default=PRIVATE)
    parser.add_argument("--no-controls", action="store_true")


def main():
    lab, verdicts = Lab(__doc__, options), []
    for name in lab.options.leaky:
        verdicts += leak_verdicts(lab, name)
    for name in lab.options.private:
        verdicts += private_verdicts(lab, name)
    conclude(verdicts + ([] if lab.options.no_controls else controls(lab)))


if __name__ == "__main__":
    main()
