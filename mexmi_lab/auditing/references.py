"""Deciding what an audit's reference models are and how many, and training them."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from attacker_client.audit import imitation
from attacker_client.audit.attacks import FEWEST_REFERENCES
from attacker_client.audit.audit_set import AuditSet
from attacker_client.audit.references import Reference, ReferenceBench
from attacker_client.audit.targets import TargetOutputs
from mexmi_lab.auditing.candidates import Candidates
from mexmi_lab.auditing.graph_hints import family_in
from mexmi_lab.preparation.folders import VICTIM
from mexmi_lab.preparation.truth import TruthRecord
from mexmi_lab.processes.jobs import CpuBudget, run_or_raise
from mexmi_lab.scenario.audit_settings import AuditSettings
from mexmi_lab.scoring.audit_results import ReferenceChoice, ReferenceSource
from shared.files import content_key, read_array, write_array
from shared.learning.encoder_cache import DEFAULT_ENCODERS, ENCODERS, EncoderCache
from shared.learning.hardware import describe
from shared.learning.specs import LearnerSpec
from shared.models.bundle import Bundle, BundleRecord
from shared.protocols.answers import Answers, Floats

COUNTS = (FEWEST_REFERENCES, 8, 16, 24, 32)
"""The first of these is trained however long that takes."""
WORTH_PROCESSES_SECONDS = 20
_OUTPUTS = "cache/references"
_DECIMALS = 4


@dataclass(frozen=True)
class Workshop:
    """Where one prepared victim's references are made."""

    prepared: Path
    record: TruthRecord
    settings: AuditSettings
    models: Path
    cpus: CpuBudget

    @property
    def encoders(self) -> EncoderCache:
        return EncoderCache(self.models / ENCODERS)

    def bench(self, audit_set: AuditSet, background: AuditSet) -> ReferenceBench:
        return ReferenceBench(audit_set, background, self.settings.seed, self.prepared / _OUTPUTS)

    def undefended(self, audit_set: AuditSet) -> Floats:
        """The victim's own scores, which all defences' audits share."""
        model = BundleRecord.read(self.prepared / VICTIM)
        file = self.prepared / _OUTPUTS / f"{content_key(model, audit_set.key)}.npy"
        if not file.exists():
            victim = Bundle(self.prepared / VICTIM, describe().threads)
            write_array(file, victim.probabilities(audit_set.inputs))
        return read_array(file)

    def references(
        self, candidates: Candidates, paid: TargetOutputs | None = None
    ) -> tuple[list[Reference], ReferenceChoice | None]:
        """They imitate the victim's bundle or, if it has none, the `paid` answers."""
        if self.settings.references == 0:
            return [], None
        audit_set, inputs = candidates.audit_set, self.record.task.inputs
        bench = self.bench(audit_set, candidates.background)
        target = self._from_bundle(audit_set) if self.record.model_digest else paid
        assert target is not None
        spec, source, tried = self._choose(bench, target)
        learner = spec.learner(inputs, self.encoders)
        jobs = [
            bench.job(learner, number) for number in range(self.settings.references or COUNTS[0])
        ]
        if not self.settings.references:
            jobs[0].run()
            affordable = 60 * self.settings.minutes / jobs[0].seconds
            count = max(count for count in COUNTS if count <= max(affordable, COUNTS[0]))
            jobs = [bench.job(learner, number) for number in range(count)]
        due = [job.run for job in jobs if not job.is_done]
        is_quick = jobs[0].is_done and len(due) * jobs[0].seconds < WORTH_PROCESSES_SECONDS
        run_or_raise(due, CpuBudget(1) if is_quick else self.cpus, "Training reference models")
        references, closeness = [job.reference() for job in jobs], None
        if source != "victim" and len(jobs) > max(imitation.INDEPENDENT):
            two = [references[number] for number in imitation.INDEPENDENT]
            closeness = imitation.likeness(target, bench, two).closeness
        return references, ReferenceChoice(
            learner=spec.describe(inputs),
            source=source,
            tried=tried,
            closeness=closeness,
            count=len(jobs),
            rows=self.record.trained_on,
        )

    def _choose(
        self, bench: ReferenceBench, target: TargetOutputs
    ) -> tuple[LearnerSpec, ReferenceSource, int]:
        """The learner, where it came from, and how many were tried."""
        settings, victim, kind = (
            self.settings,
            self.record.setup.victim,
            self.record.setup.data.kind,
        )
        own = LearnerSpec(**{name: getattr(victim, name) for name in LearnerSpec.model_fields})
        if settings.learner or settings.recipe:
            stated = {"network": settings.learner, "recipe": settings.recipe or own.recipe}
            (spec := LearnerSpec(**stated)).check(kind)
            return spec, "stated", 1
        if not victim.is_given:
            return own, "victim", 1
        if own != LearnerSpec():
            return own, "stated", 1
        encoders = DEFAULT_ENCODERS[kind] if settings.encoders is None else settings.encoders
        families = imitation.families_for(kind, self.record.trained_on, encoders)
        search = imitation.Search(bench, target, self.encoders, 60 * settings.minutes)
        hint = family_in(Bundle(self.prepared / VICTIM)) if self.record.model_digest else None
        if hint and search.is_close_after(hint):
            return search.best, "graph", len(search.tried)
        search.run(families)
        return search.best, "answers", len(search.tried)

    def _from_bundle(self, audit_set: AuditSet) -> TargetOutputs:
        scores = np.asarray(self.undefended(audit_set))
        return TargetOutputs(
            [Answers.served(scores, scores.shape[1], _DECIMALS, False)], Answers.join([])
        )
