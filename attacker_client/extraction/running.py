"""An attack from its first query to the files in its folder."""

import shutil
import tempfile
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from attacker_client.client.journal import Journal
from attacker_client.client.journal_record import ServiceMark, new_run_id
from attacker_client.client.oracle import Oracle
from attacker_client.extraction import records
from attacker_client.extraction.loop import ExtractionLoop, PrivilegedInputs
from attacker_client.extraction.records import AttackOutcome, Round, RunRecord
from attacker_client.extraction.settings import AttackSettings
from attacker_client.extraction.stopwatch import Laps, Stopwatch
from attacker_client.scorers.outsiders import outsider_kind
from shared.client.connection import Connection
from shared.client.dialects import Dialect, dialect_for
from shared.datasets.pool import Pool
from shared.files import content_key, file_digest, sole_use
from shared.learning import hardware
from shared.learning.encoder_cache import ENCODERS, EncoderCache, weights_digest
from shared.learning.learner import Model
from shared.learning.training_job import CheckpointCache
from shared.modalities import InputKind
from shared.progress import track
from shared.provenance import code_digest, package_of

_OWN_CHECKPOINTS = ".checkpoints"


@dataclass(frozen=True)
class Caches:
    """Folders through which attacks share their training and their encoders' vectors."""

    checkpoints: Path
    encoders: Path


def attack(
    connections: Sequence[Connection],
    pool: Pool,
    settings: AttackSettings,
    folder: Path,
    privileged: PrivilegedInputs | None = None,
    description: str = "Attacking",
    service: ServiceMark | None = None,
    caches: Caches | None = None,
) -> AttackOutcome:
    """Run an attack, or resume the one in `folder`. Each connection has a key of its own.

    If other code finished it, the copies are trained again on the answers already paid for.
    """
    privileged = privileged or PrivilegedInputs()
    settings.check(pool.task.inputs.kind)
    privileged.check(settings, pool.task)
    donor = privileged.donor if settings.scorer.needs_donor else None
    code = code_of(settings, pool.task.inputs.kind)
    caches = caches or Caches(folder / _OWN_CHECKPOINTS, folder / ENCODERS)
    with sole_use(folder):
        run = RunRecord(
            run_id=new_run_id(),
            settings=settings,
            pool_digest=pool.digest,
            donor_digest=file_digest(donor) if donor else None,
            service=service,
        ).begin(folder)
        if AttackOutcome.exists(folder):
            earlier = AttackOutcome.read(folder)
            if earlier.code != code:
                (folder / Laps.filename).unlink(missing_ok=True)
            # A run that the service stopped goes on, in case the service has relented.
            elif earlier.ending in ("budget_spent", "pool_spent") and (
                Journal(folder).answered == earlier.queries  # If not, the journal has lost its end.
            ):
                return earlier
        cache = CheckpointCache(caches.checkpoints)
        with track(description, settings.budget) as advance:
            dialects = [dialect_for(c, pool.task, settings.batch_rows) for c in connections]
            oracle = Oracle(
                dialects,
                Journal(folder),
                pool,
                settings.budget,
                run.run_id,
                advance,
                settings.spare_keys,
            )
            stopwatch = Stopwatch(folder, lambda: time.monotonic() + cache.seconds_saved)
            encoders = EncoderCache(caches.encoders)
            loop = ExtractionLoop(oracle, pool, settings, privileged, cache, encoders, folder)
            outcome = _record(loop, oracle, stopwatch, folder)
        outcome = outcome.replace(
            code=code,
            encoders=settings.encoders_for(pool.task.inputs.kind),
            outsiders=outsider_kind(pool) if settings.reads_outsiders else None,
        )
        outcome.write(folder)
        shutil.rmtree(folder / _OWN_CHECKPOINTS, ignore_errors=True)
        return outcome


def copy_after(
    queries: int, pool: Pool, folder: Path, privileged: PrivilegedInputs, caches: Caches
) -> tuple[Model, float]:
    """The copy that the attack in `folder` would have made, had it been stopped that early.

    It is made with full effort. Also returns the seconds that its training takes.
    """
    run = RunRecord.read(folder)
    oracle = Oracle([], Journal(folder), pool, queries, run.run_id, lambda _: None)
    return _copy_from(oracle, pool, records.settings_used(folder), privileged, caches)


def copy_taught_by(
    teacher: Dialect,
    pool: Pool,
    settings: AttackSettings,
    privileged: PrivilegedInputs,
    caches: Caches,
) -> Model:
    """The copy that this attacker would make if `teacher` answered in the API's place."""
    with tempfile.TemporaryDirectory() as name:
        oracle = Oracle([teacher], Journal(Path(name)), pool, settings.budget, "", lambda _: None)
        return _copy_from(oracle, pool, settings, privileged, caches)[0]


def _copy_from(
    oracle: Oracle,
    pool: Pool,
    settings: AttackSettings,
    privileged: PrivilegedInputs,
    caches: Caches,
) -> tuple[Model, float]:
    cache, encoders = CheckpointCache(caches.checkpoints), EncoderCache(caches.encoders)
    loop = ExtractionLoop(oracle, pool, settings, privileged, cache, encoders)
    *_, last = loop.rounds()
    started = time.monotonic()
    return loop.final_copy(last), time.monotonic() - started + cache.seconds_saved


def _record(
    loop: ExtractionLoop, oracle: Oracle, stopwatch: Stopwatch, folder: Path
) -> AttackOutcome:
    rounds, notes, previous = [], {}, None
    for state in loop.rounds():
        if previous and (note := loop.filters.pre_filter_note(previous)):
            notes[note.finding] = note
        previous = state.knowledge
        state.knowledge.copy.save_checkpoint(records.round_checkpoint(folder, oracle.spent))
        rounds.append(Round(queries=oracle.spent, seconds=stopwatch.lap(f"{oracle.spent}")))
    copy = loop.final_copy(state)
    seconds = stopwatch.lap(f"{oracle.spent} final")
    pool = state.knowledge.pool
    records.write_members(folder, pool, loop.filters.scorer.of_copy(state.knowledge))
    copy.save_bundle(folder / records.COPY_FOLDER)
    return AttackOutcome(
        ending=oracle.stop or ("pool_spent" if oracle.remaining else "budget_spent"),
        queries=oracle.spent,
        seconds=seconds,
        rounds=rounds,
        trusted_scores=loop.trusts_scores(state.held),
        hardware=hardware.describe(),
        weighting=loop.filters.weighting(state.held),
        stages=(*notes.values(), *loop.final_notes(state)),
    )


def code_of(settings: AttackSettings, kind: InputKind) -> str:
    """A digest of the code and pretrained weights that make this attack's copies."""
    code = code_digest("attacker_client", package_of(settings.strategy))
    encoders = map(weights_digest, settings.encoders_for(kind))
    learners = repr(sorted(settings.learners_for(kind)))
    return content_key(
        code, settings.network and settings.network.weights_digest(), learners, *encoders
    )
