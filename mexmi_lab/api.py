"""What the commands do, as functions. Each writes the same files and returns its record."""

import datetime
import tempfile
from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path

from attacker_client.client.journal_record import ServiceMark
from attacker_client.extraction import records
from attacker_client.extraction import running as extraction
from attacker_client.extraction.loop import PrivilegedInputs
from attacker_client.extraction.settings import AttackSettings
from mexmi_lab.auditing import running
from mexmi_lab.evaluation import running as evaluation
from mexmi_lab.preparation import folders as preparation
from mexmi_lab.preparation.truth import TruthRecord
from mexmi_lab.processes.jobs import CpuBudget
from mexmi_lab.report import draw_report, write_audit, write_report
from mexmi_lab.report.studies import write_study
from mexmi_lab.report.traces import write_trace
from mexmi_lab.scenario.audit_settings import AuditSettings
from mexmi_lab.scenario.schema import ONLY_DEFENCE, ONLY_VICTIM, Scenario, load_scenario
from mexmi_lab.scenario.study import Study
from mexmi_lab.scoring import regressions
from mexmi_lab.scoring.audit_results import Audit
from mexmi_lab.scoring.decisions import decide
from mexmi_lab.scoring.referee import Referee
from mexmi_lab.scoring.results import Condition, Results
from mexmi_lab.study.record import StudyResults
from mexmi_lab.study.running import run_study
from mexmi_lab.tracing import running as tracing
from mexmi_lab.tracing.results import Trace
from mexmi_lab.tracing.suspects import suspect_at
from shared.client import own_service
from shared.client.connection import Auth, without_query
from shared.config import parse
from shared.datasets.pool import Pool
from shared.errors import InputError
from shared.learning.encoder_cache import ENCODERS
from shared.models.bundle import WEIGHTS_FILE, BundleRecord
from shared.provenance import provenance
from victim_service.ledger.database import Database
from victim_service.ledger.served import model_of
from victim_service.settings import LastServed

Place = str | Path
ScenarioLike = Place | Scenario


def evaluate(
    scenario: ScenarioLike,
    out: Place,
    *,
    data: Place | None = None,
    only: Sequence[str] = (),
    jobs: int | None = None,
    scheduler: str | None = None,
    auth: Auth | None = None,
) -> Results | StudyResults:
    """Write `results.json` and `report.html`. A failed gate or cell shows in `exit_code`.

    `auth` signs requests to a victim's URL. The cells then run in this process, where it lives.
    """
    if auth and (scheduler or (jobs or 1) > 1):
        raise InputError("With auth, the cells run in this process: give no jobs or scheduler.")
    loaded = scenario if isinstance(scenario, Scenario) else load_scenario(scenario)
    if isinstance(loaded, Study):
        if only or scheduler:
            raise InputError("A study takes neither --only nor --scheduler.")
        write_study(found := run_study(loaded, Path(out), _path(data), CpuBudget(jobs)), Path(out))
        return found
    if (auth or scheduler) and any(each.victim.gateway for each in loaded.setups().values()):
        raise InputError("A url with defences is served here: give no auth or scheduler.")
    with own_service.signed_by(auth):
        cpus = CpuBudget(1 if auth else jobs)
        return evaluation.evaluate(loaded, Path(out), _path(data), only, cpus, scheduler)


def prepare(
    scenario: ScenarioLike, out: Place, *, data: Place | None = None, auth: Auth | None = None
) -> TruthRecord:
    """Write the `victim`, `pool` and `truth` folders of the scenario's first victim."""
    setup, *_ = with_victims(scenario).setups().values()
    with own_service.signed_by(auth):
        return preparation.prepare(setup, Path(out), _path(data))


def attack(
    url: str,
    pool: Place,
    out: Place,
    *,
    preset: str = "mexmi",
    api_key: str | None = None,
    donor: Place | None = None,
    auth: Auth | None = None,
    **settings: object,
) -> records.AttackOutcome:
    """Copy a served model. The key defaults to MEXMI_API_KEY.

    `settings` are fields of `AttackSettings`, laid over the preset, and must include `budget`.
    """
    api_key = api_key or own_service.api_key()
    with own_service.signed_by(auth), own_service.connect(url, api_key) as connection:
        chosen = AttackSettings.of(preset, {}, **settings)
        privileged = PrivilegedInputs(donor=Path(donor, WEIGHTS_FILE) if donor else None)
        service = ServiceMark.of(url, api_key)
        return extraction.attack(
            [connection], Pool.read(Path(pool)), chosen, Path(out), privileged, service=service
        )


def audit(
    victim: ScenarioLike,
    out: Place,
    *,
    data: Place | None = None,
    url: str | None = None,
    api_key: str | None = None,
    answers: Place | None = None,
    copy: Place | None = None,
    scores: Place | None = None,
    jobs: int | None = None,
    auth: Auth | None = None,
    **settings: object,
) -> Audit:
    """Write `audit.json` and `audit.html`.

    `victim` is a prepared folder or a scenario, and `settings` are fields of `AuditSettings`.
    """
    chosen = parse(AuditSettings, settings, "The audit")
    if not isinstance(victim, Scenario) and Path(victim, preparation.TRUTH).is_dir():
        prepared, api = Path(victim), None
    else:
        scenario = with_victims(victim)
        (setup, *_), (api, *_) = scenario.setups().values(), scenario.all_defences().values()
        if chosen.encoders is None:
            chosen = chosen.replace(encoders=scenario.attack.get("encoders"))
        with own_service.signed_by(auth):
            prepared = preparation.prepare_cached(setup, Path(out), _path(data))
    sources = running.Sources(
        url, api_key or own_service.api_key(), _path(answers), _path(copy), api
    )
    with own_service.signed_by(auth):
        found = running.audit(prepared, Path(out), chosen, sources, CpuBudget(jobs), _path(scores))
    write_audit(found, Path(out))
    return found


def trace(
    suspect: Place,
    database: str,
    out: Place,
    *,
    victim: Place | None = None,
    mark_secrets: Place | None = None,
    budget: int = tracing.BUDGET,
    false_accusation_rate: float = tracing.FALSE_ACCUSATION_RATE,
    auth: Auth | None = None,
    **stated: object,
) -> Trace:
    """Write `trace.json` and `trace.html`.

    `suspect` is a bundle, a model's file, a URL, or a `trace.json` to check. `stated` says how a
    file or a URL is fed and read, as for `import_model` and `init`.
    """
    if not (0 < false_accusation_rate < 1 and budget > 0):
        raise InputError("The budget must be positive, and the rate between 0 and 1.")
    with Database.open(database, create=False) as ledger, own_service.signed_by(auth):
        if victim and BundleRecord.read(Path(victim)) != model_of(ledger):
            raise InputError(f"The database {ledger.name} was made for another model.")
        tracer = tracing.tracer_for(ledger, _path(mark_secrets), false_accusation_rate)
        if (path := Path(suspect)).name == Trace.filename:
            found = tracer.check(Trace.read(path.parent))
        else:
            with suspect_at(str(suspect), tracer.log.task, tracer.sample(), stated) as predict:
                name = without_query(str(suspect)) if "://" in str(suspect) else path.resolve().name
                found = tracer.trace(predict, name, budget)
    write_trace(found, Path(out))
    return found


def score(prepared: Place, attacks: Sequence[Place], database: str, out: Place) -> Results:
    """Score attacks that were run by hand, against the truth and the server's log."""
    names = [Path(path).resolve().name for path in attacks]
    if len(set(names)) < len(names):  # Equal names would be read as seeds of one attacker.
        names = list(map(str, attacks))
    target = Scenario.model_fields["target_fidelity"].default
    with Database.open(database, create=False) as ledger, tempfile.TemporaryDirectory() as scratch:
        caches = extraction.Caches(Path(scratch), Path(prepared, ENCODERS))
        referee = Referee(Path(prepared), ledger)
        condition = Condition(
            name=ONLY_DEFENCE,
            victim=ONLY_VICTIM,
            defence=ONLY_DEFENCE,
            description=LastServed.of(ledger).policy.describe(),
            price=0,
            prepared=referee.truth.record.shareable(),
            runs=[
                referee.score(name, Path(path), caches, target)
                for name, path in zip(names, attacks, strict=True)
            ],
        )
    results = Results(
        version=version("mexmi-lab"),
        provenance=provenance(),
        scenario=Path(condition.prepared.setup.data.source).name,
        settings={},
        date=datetime.date.today(),
        target_fidelity=target,
        arenas=[condition],
        decisions=decide([condition], target),
        gate=None,
    )
    write_report(results, Path(out))
    return results


def redraw(folder: Place) -> Results | StudyResults | Audit:
    """Draw a folder's pages again from its JSON records alone."""
    folder = Path(folder)
    if Audit.exists(folder):
        write_audit(found := Audit.read(folder), folder)
        if not Results.exists(folder):
            return found
    if Results.exists(folder) and "study" in Results.content_of(folder):
        write_study(study := StudyResults.read(folder), folder)
        return study
    results = Results.read(folder)
    draw_report(_decided_again(results), folder)
    return results


def compare(old: Place, new: Place) -> regressions.Comparison:
    """What changed between two folders of results. A regression shows in `exit_code`."""
    folders = (Path(p).parent if Path(p).name == Results.filename else Path(p) for p in (old, new))
    return regressions.compare(*(_decided_again(Results.read(folder)) for folder in folders))


def _decided_again(results: Results) -> Results:
    """Stored figures are always read by today's rules."""
    return results.replace(decisions=decide(results.arenas, results.target_fidelity))


def with_victims(scenario: ScenarioLike) -> Scenario:
    loaded = scenario if isinstance(scenario, Scenario) else load_scenario(scenario)
    if isinstance(loaded, Study):
        raise InputError(f"'{loaded.name}' is a study, which only `mexmi evaluate` runs whole.")
    return loaded


def _path(place: Place | None) -> Path | None:
    return None if place is None else Path(place)
