"""The units of an evaluation. Each runs over HTTP against a server and ledger of its own.

A cell needs only a prepared folder and one of its own, so it can run on any machine.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

import numpy as np

from attacker_client.audit.ml_leaks import NOISE_QUERIES, infer_members
from attacker_client.extraction.loop import PrivilegedInputs
from attacker_client.extraction.records import COPY_FOLDER
from attacker_client.extraction.running import Caches, attack, code_of
from attacker_client.extraction.settings import AttackSettings
from attacker_client.strategies.relevance import rows_compared
from mexmi_lab.auditing import running
from mexmi_lab.evaluation import honest
from mexmi_lab.preparation.donors import donor_for
from mexmi_lab.preparation.folders import POOL, TRUTH, VICTIM
from mexmi_lab.preparation.truth import Origin, Truth, TruthRecord
from mexmi_lab.processes.deployment import LocalDeployment
from mexmi_lab.processes.jobs import CpuBudget
from mexmi_lab.scenario.audit_settings import AuditSettings
from mexmi_lab.scenario.schema import Attacker, Defence, Honest
from mexmi_lab.scenario.setup import Setup
from mexmi_lab.scoring.audit_results import Audit
from mexmi_lab.scoring.referee import Referee
from mexmi_lab.scoring.results import (
    DirectResult,
    HonestCost,
    HonestReplay,
    LabelControl,
    RunResult,
)
from mexmi_lab.tracing.running import NothingMarked, tracer_for
from shared.client import own_service
from shared.client.connection import Connection, own_server
from shared.config import StrictModel
from shared.datasets.pool import Pool
from shared.files import content_key
from shared.learning.checkpoints import load_checkpoint
from shared.learning.encoder_cache import ENCODERS, EncoderCache
from shared.learning.learner import Model
from shared.provenance import lab_digest, package_of

KEYS_TRACED_AMONG = 1000
_PAID_ANSWERS = "0.1.0"
"""Keys a real service's cells in place of the code, so that their answers outlive an upgrade."""
_PAID_DETECTORS = ("prada", "confidence")
"""Those that such keys hold. None of ours runs at a real service."""


@dataclass(frozen=True)
class Cell(ABC):
    setup: Setup
    defence: Defence

    gives: ClassVar[type[StrictModel]]

    @property
    @abstractmethod
    def label(self) -> str: ...

    @property
    @abstractmethod
    def queries(self) -> int | None:
        """At most. None where that depends on the data."""

    @abstractmethod
    def keys(self, record: TruthRecord) -> tuple[str, str]:
        """Names for its paid work and for its result, each from exactly what affects it."""

    def supply(self, prepared: Path, models: Path, data: Path | None, cpus: CpuBudget) -> None:
        """Add to the prepared folder any models that it needs."""
        return

    @abstractmethod
    def run(self, prepared: Path, folder: Path, checkpoints: Path) -> StrictModel: ...

    @contextmanager
    def _deployment(self, prepared: Path, folder: Path) -> Iterator[LocalDeployment | None]:
        """None for an endpoint."""
        if self.setup.victim.is_asked_directly:
            yield None
            return
        with LocalDeployment.open(prepared / VICTIM, self.defence, folder) as deployment:
            yield deployment

    @contextmanager
    def _connections(
        self, deployment: LocalDeployment | None, keys: int = 1
    ) -> Iterator[list[Connection]]:
        with ExitStack() as stack:
            if deployment:
                secrets, url = (
                    deployment.keys_for("attacker", keys),
                    stack.enter_context(deployment.served()),
                )
                yield [stack.enter_context(own_server(url, secret)) for secret in secrets]
            else:
                yield [stack.enter_context(own_service.connect(str(self.setup.victim.url)))]

    def _work_key(self, record: TruthRecord, *parts: StrictModel | str | int) -> str:
        defence = self.defence.replace(price=0.0)
        if self.setup.victim.is_asked_directly:
            detectors = [each for each in defence.detectors if each.kind in _PAID_DETECTORS]
            return content_key(
                _PAID_ANSWERS, record.key, defence.replace(detectors=detectors), *parts
            )
        # A local server's answers cost nothing, and depend on the code that serves them.
        return content_key(self._code(), record.key, defence, *parts)

    def _code(self) -> str:
        return lab_digest(*map(package_of, [*self.defence.perturb, *self.defence.detectors]))


@dataclass(frozen=True)
class AttackCell(Cell):
    attacker: Attacker
    target: float | None
    """The fidelity whose price is searched for."""

    gives: ClassVar[type[StrictModel]] = RunResult

    @property
    def label(self) -> str:
        return f"{self.attacker.name}, seed {self.attacker.settings.seed}"

    @property
    def queries(self) -> int:
        return self.attacker.settings.budget

    def keys(self, record: TruthRecord) -> tuple[str, str]:
        work = self._work_key(record, record.pool_digest, self.attacker.replace(name=""))
        return work, content_key(self.target, self._code())

    def _code(self) -> str:
        return content_key(super()._code(), code_of(self.attacker.settings, self.setup.data.kind))

    def supply(self, prepared: Path, models: Path, data: Path | None, cpus: CpuBudget) -> None:
        _supply_attacker(self.attacker.settings, prepared, models, data)

    def run(self, prepared: Path, folder: Path, checkpoints: Path) -> RunResult:
        run, caches = self.attacker, Caches(checkpoints, prepared / ENCODERS)
        with self._deployment(prepared, folder) as deployment:
            referee = Referee(prepared, deployment.database if deployment else None)
            pool, origins = referee.truth.share_of(referee.pool, run.pool)
            members = np.flatnonzero(origins == Origin.MEMBER) if run.settings.ideal else None
            privileged = PrivilegedInputs(members, donor_for(run.settings, prepared, None))
            files = folder / "attack"
            with self._connections(deployment, run.keys) as lines:
                attack(lines, pool, run.settings, files, privileged, self.label, caches=caches)
            result = referee.score(run.name, files, caches, self.target, run.pool, privileged)
            if not (deployment and any(step.kind == "mark" for step in self.defence.perturb)):
                return result
            copy = load_checkpoint(files / COPY_FOLDER, pool.task)
            return result.replace(traced=_traced(deployment, copy))


def _traced(deployment: LocalDeployment, copy: Model) -> str:
    tracer = tracer_for(deployment.database, None, among=KEYS_TRACED_AMONG)
    try:
        found = tracer.trace(copy.probabilities, "its copy")
    except NothingMarked:
        return "not traced"
    return "named" if found.named_keys else "as a group" if found.group else "not traced"


@dataclass(frozen=True)
class HonestCell(Cell):
    """What the defence costs clients who attack nothing."""

    clients: Honest

    gives: ClassVar[type[StrictModel]] = HonestCost

    @property
    def label(self) -> str:
        return "honest clients"

    @property
    def queries(self) -> int:
        return self.clients.clients * self.clients.queries

    def keys(self, record: TruthRecord) -> tuple[str, str]:
        return self._work_key(record, self.clients), self._code()

    def supply(self, prepared: Path, models: Path, data: Path | None, cpus: CpuBudget) -> None:
        honest.Traffic.of(prepared, self.clients.queries)

    def run(self, prepared: Path, folder: Path, checkpoints: Path) -> StrictModel:
        traffic = honest.Traffic.of(prepared, self.clients.queries)
        with LocalDeployment.open(prepared / VICTIM, self.defence, folder) as deployment:
            return honest.cost_under(deployment, traffic, self.clients)


@dataclass(frozen=True)
class ReplayCell(HonestCell):
    """Enough honest clients to measure false alarms. Defences with equal detectors share one."""

    gives: ClassVar[type[StrictModel]] = HonestReplay

    @property
    def label(self) -> str:
        return "replayed honest clients"

    @property
    def queries(self) -> int:
        return 0

    def run(self, prepared: Path, folder: Path, checkpoints: Path) -> HonestReplay:
        queries, detection = self.clients.queries, self.defence.detection
        traffic, calibrated = (
            honest.Traffic.of(prepared, queries),
            detection.calibrated(prepared / VICTIM),
        )
        return honest.replay(traffic, calibrated, queries, self.clients.replayed or 0)


@dataclass(frozen=True)
class ControlCell(Cell):
    """The attacker with true labels and no API. All defences share one."""

    attacker: Attacker

    gives: ClassVar[type[StrictModel]] = LabelControl

    @property
    def label(self) -> str:
        return f"{self.attacker.name} on true labels, seed {self.attacker.settings.seed}"

    @property
    def queries(self) -> int:
        return 0

    def keys(self, record: TruthRecord) -> tuple[str, str]:
        run = self.attacker
        work = content_key("control", record.key, record.pool_digest, run.settings, run.pool)
        return work, content_key(lab_digest(), code_of(run.settings, self.setup.data.kind))

    def supply(self, prepared: Path, models: Path, data: Path | None, cpus: CpuBudget) -> None:
        _supply_attacker(self.attacker.settings, prepared, models, data)

    def run(self, prepared: Path, folder: Path, checkpoints: Path) -> LabelControl:
        run, caches = self.attacker, Caches(checkpoints, prepared / ENCODERS)
        privileged = PrivilegedInputs(donor=donor_for(run.settings, prepared, None))
        referee = Referee(prepared, None)
        return referee.label_control(run.name, run.settings, caches, run.pool, privileged)


def _supply_attacker(
    settings: AttackSettings, prepared: Path, models: Path, data: Path | None
) -> None:
    """Encoding is kept with the models, which outlive a change to the prepared folder."""
    donor_for(settings, prepared, data)
    if not (names := settings.encoders_for(TruthRecord.read(prepared / TRUTH).task.inputs.kind)):
        return
    pool, truth = Pool.read(prepared / POOL), Truth.read(prepared / TRUTH)
    lasting, own = EncoderCache(models / ENCODERS), EncoderCache(prepared / ENCODERS)
    for name in names:
        lasting.remembering(name, pool.task.inputs, *rows_compared(pool), truth.test_inputs)
        lasting.lend(name, pool.task.inputs, own)


@dataclass(frozen=True)
class MlLeaksCell(Cell):
    gives: ClassVar[type[StrictModel]] = DirectResult

    @property
    def label(self) -> str:
        return "ML-Leaks"

    @property
    def queries(self) -> int:
        return NOISE_QUERIES + sum(self.setup.pool.counts)

    def keys(self, record: TruthRecord) -> tuple[str, str]:
        return self._work_key(record, record.pool_digest, "ml-leaks"), self._code()

    def run(self, prepared: Path, folder: Path, checkpoints: Path) -> DirectResult:
        with self._deployment(prepared, folder) as deployment:
            referee = Referee(prepared, deployment.database if deployment else None)
            with self._connections(deployment) as (connection,):
                infer_members(connection, referee.pool, folder / "attack")
            return referee.score_direct(folder / "attack")


@dataclass(frozen=True)
class AuditCell(Cell):
    settings: AuditSettings

    gives: ClassVar[type[StrictModel]] = Audit

    @property
    def label(self) -> str:
        return "audit"

    @property
    def queries(self) -> int | None:
        rows = self.setup.victim.rows or self.setup.splits.victim
        candidates = min(filter(None, [self.settings.candidates, rows and 2 * rows]), default=0)
        needed = int(candidates * (self.settings.views_of(self.setup.data.kind) + 0.05))
        return min(filter(None, [needed, self.settings.budget]), default=None)

    def keys(self, record: TruthRecord) -> tuple[str, str]:
        kinds = self.settings.learner, self.setup.victim.network
        weights = [kind.weights_digest() for kind in kinds if kind]
        result = content_key(self.settings, self.setup.victim, self._code(), *weights)
        return self._work_key(record, self.settings.questions), result

    def supply(self, prepared: Path, models: Path, data: Path | None, cpus: CpuBudget) -> None:
        running.train_ahead(prepared, self.settings, models, cpus)

    def run(self, prepared: Path, folder: Path, checkpoints: Path) -> Audit:
        sources = running.Sources(api_key=own_service.api_key(), api=self.defence)
        return running.audit(prepared, folder, self.settings, sources, CpuBudget(1))
