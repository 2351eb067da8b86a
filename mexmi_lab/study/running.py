"""Runs a study. Its hundreds of small victims answer in process, through the same answer policy."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from importlib.metadata import version
from itertools import product
from pathlib import Path

import numpy as np

from attacker_client.audit import targets
from attacker_client.audit.attacks import ATTACKS
from attacker_client.audit.audit_set import AuditSet
from attacker_client.audit.ml_leaks import NOISE_QUERIES
from attacker_client.audit.references import Reference
from attacker_client.audit.signals import AttackInputs
from mexmi_lab.auditing import scoring
from mexmi_lab.processes.jobs import CpuBudget, run_or_raise
from mexmi_lab.scenario.study import Study
from mexmi_lab.scoring.intervals import Interval, over_seeds
from mexmi_lab.scoring.membership_metrics import RocMetrics, roc_metrics
from mexmi_lab.study.record import AttackMetrics, Setting, StudyResults
from shared.datasets import Dataset, ReadOptions, hub, load_dataset
from shared.errors import InputError, MexmiError
from shared.files import content_key, sole_use, write_bytes
from shared.learning.classical import Classical, Svm
from shared.learning.learner import Examples
from shared.models.runtimes import Predict
from shared.protocols.answers import Indices
from shared.provenance import lab_digest, package_of
from shared.randomness import stream

TRAINING_SHARE = 0.75
MIN_ROWS = 20
_ATTACKS = ("top-probability", "loss", "correctness", "lira-online", "rmia-online")


def run_study(study: Study, out: Path, data: Path | None, cpus: CpuBudget) -> StudyResults:
    datasets, notes = {}, []
    for source in study.sources:
        try:
            datasets[source] = load_dataset(source, data, ReadOptions(kind="table"))
        except MexmiError as error:
            if source not in hub.SOURCES:
                raise
            notes.append(f"{source} was left out. {error}")
    if not datasets:
        raise InputError(" ".join(notes))
    if any(isinstance(m, Svm) for m in study.models):
        capped = [name for name, each in datasets.items() if len(each.labels) > study.max_svm_rows]
        notes += [
            f"The SVM's 100% of {name} is capped at {study.max_svm_rows:,} rows." for name in capped
        ]
    grid = product(datasets, study.models, study.shares)
    trials = [_Trial(study, name, datasets[name], model, part) for name, model, part in grid]
    with sole_use(out):
        files = [out / "cells" / f"{trial.key}.json" for trial in trials]
        due = [
            partial(t.run, file) for t, file in zip(trials, files, strict=True) if not file.exists()
        ]
        run_or_raise(due, cpus, "Training and attacking")
        settings = [Setting.model_validate_json(file.read_bytes()) for file in files]
    return StudyResults(version=version("mexmi-lab"), study=study, settings=settings, notes=notes)


@dataclass(frozen=True)
class _Trial:
    study: Study
    source: str
    dataset: Dataset
    model: Classical
    share: float

    @property
    def key(self) -> str:
        limits = self.study.model_dump_json(exclude={"name", "sources", "models", "shares"})
        rows = self.dataset.inputs, self.dataset.labels
        return content_key(
            lab_digest(*map(package_of, self.study.api.perturb)),
            limits,
            self.source,
            *rows,
            self.model,
            self.share,
        )

    def run(self, file: Path) -> None:
        # Equal records would be members and non-members at once.
        names = self.dataset.task.inputs.fingerprints(self.dataset.inputs)
        distinct = np.unique(names, return_index=True)[1]
        whole = (
            min(len(distinct), self.study.max_svm_rows)
            if isinstance(self.model, Svm)
            else len(distinct)
        )
        count = round(self.share * whole)
        if count < MIN_ROWS:
            raise InputError(
                f"{self.share:.0%} of {self.source} is {count} rows; a study needs {MIN_ROWS}."
            )
        runs = [
            self._once(stream(run, "study rows").permutation(distinct)[:count], run)
            for run in range(self.study.runs)
        ]
        accuracies, paper, ours = zip(*runs, strict=True)
        setting = Setting(
            source=self.source,
            model=self.model.kind,
            share=self.share,
            rows=count,
            victim_accuracy=_over_runs(accuracies),
            always_member=float(np.mean([found.member_share for found in paper])),
            paper=_metrics(paper),
            ours=_metrics(ours),
        )
        write_bytes(file, setting.model_dump_json().encode())

    def _once(self, rows: Indices, run: int) -> tuple[float, RocMetrics, RocMetrics]:
        task, rng = self.dataset.task, stream(run, "study")
        inputs, labels = self.dataset.inputs[rows], self.dataset.labels[rows]

        def trained_on(chosen: np.typing.NDArray[np.bool_]) -> Predict:
            examples = Examples.labelled(task, inputs[chosen], labels[chosen])
            return self.model.fit(examples, rng).probabilities

        is_member = rng.permutation(len(rows)) < TRAINING_SHARE * len(rows)
        victim, count = trained_on(is_member), min(len(rows), self.study.max_candidates)
        audit_set = AuditSet(task, inputs[:count], labels[:count], 1, NOISE_QUERIES)
        target_outputs = targets.from_model(
            audit_set,
            lambda x: self.study.api.apply(victim(x), lambda: [row.tobytes() for row in x]),
        )
        half = rng.permutation(len(rows)) % 2 == 0
        references = [
            Reference(h[:count], [trained_on(h)(audit_set.inputs)]) for h in (half, ~half)
        ]
        case, truth = AttackInputs(audit_set, target_outputs, references), is_member[:count]
        guesses = {name: ATTACKS[name].run(case) for name in _ATTACKS}
        paper = guesses["top-probability"]
        assert paper.is_member is not None
        found = roc_metrics(paper.scores, paper.is_member, truth)
        assert found is not None
        accuracy = float((target_outputs.views[0].labels[:, 0] == audit_set.labels)[~truth].mean())
        return accuracy, found, scoring.best_on_held_out(guesses, truth, run)


def _over_runs(values: Sequence[float]) -> Interval:
    return over_seeds([Interval.around(value) for value in values]).within(0, 1)


def _metrics(runs: Sequence[RocMetrics]) -> AttackMetrics:
    precisions = [found.precision for found in runs if found.precision is not None]
    return AttackMetrics(
        accuracy=_over_runs([found.accuracy.value for found in runs]),
        precision=_over_runs(precisions) if precisions else None,
        recall=_over_runs([found.recall for found in runs]),
        auc=_over_runs([found.auc.value for found in runs]),
    )
