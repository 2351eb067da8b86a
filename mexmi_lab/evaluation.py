"""A scenario from start to report: prepare, serve, attack over HTTP, score."""

import secrets
from functools import partial
from pathlib import Path

import numpy as np

from attacker_client.connection import Connection
from attacker_client.extraction import Given, attack
from attacker_client.journal import Journal
from attacker_client.ml_leaks import infer_members
from mexmi_lab import referee
from mexmi_lab.donors import donor_for
from mexmi_lab.jobs import run_all
from mexmi_lab.launcher import served
from mexmi_lab.preparation import POOL, TRUTH, VICTIM, prepare
from mexmi_lab.report import write_report
from mexmi_lab.results import Results
from mexmi_lab.scenario import Attacker, Scenario
from mexmi_lab.truth import Origin, Truth
from shared.config import differences
from shared.errors import InputError
from shared.files import sole_use
from shared.pool import Pool
from shared.task import MODEL_NAME
from victim_service.ledger.accounts import Accounts, NewKey, new_secret
from victim_service.ledger.database import Database
from victim_service.ledger.history import History
from victim_service.server import preflight
from victim_service.settings import LastServed, ServiceSettings


def evaluate(scenario: Scenario, folder: Path, data: Path | None = None, jobs: int = 1) -> Results:
    """Run every attacker of a scenario. Run again, it reuses or resumes what is in `folder`."""
    runs = {folder / "attacks" / run.folder_name: run for run in scenario.runs()}
    direct = folder / "ml-leaks" if scenario.ml_leaks else None
    prepare(scenario, folder, data)
    address = f"sqlite:///{(folder / 'ledger.db').resolve()}"
    settings = ServiceSettings(victim=folder / VICTIM, database=address, policy=scenario.api.policy)
    with sole_use(folder), Database.open(address) as database:
        _refuse_another_policy(database, settings, folder)
        settings = preflight(settings)
        keys = {path: _key_for(database, path) for path in [*runs, *filter(None, [direct])]}
        with served(settings, folder / "server.log") as url:
            if scenario.api.protocol == "modelarts":
                url += f"/v1/infers/{MODEL_NAME}"
            tasks = [
                partial(
                    _attack,
                    url,
                    keys[path],
                    run,
                    path,
                    folder,
                    donor_for(run.settings, folder, data),
                )
                for path, run in runs.items()
            ]
            if direct:
                tasks.append(partial(_ml_leaks, url, keys[direct], direct, folder))
            run_all(tasks, jobs, "Attacks")
        entrants = [referee.Entrant(run.name, path, run.pool) for path, run in runs.items()]
        results = referee.score(folder, entrants, database, direct)
        write_report(results, folder)
    return results


def _attack(
    url: str, key: str, run: Attacker, out: Path, prepared: Path, donor: Path | None
) -> None:
    pool, origins = Truth.read(prepared / TRUTH).share_of(Pool.read(prepared / POOL), run.pool)
    members = np.flatnonzero(origins == Origin.MEMBER) if run.settings.ideal else None
    with Connection(url, key) as connection:
        attack(connection, pool, run.settings, out, Given(members, donor), f"Attacking: {out.name}")


def _ml_leaks(url: str, key: str, out: Path, prepared: Path) -> None:
    with Connection(url, key) as connection:
        infer_members(connection, Pool.read(prepared / POOL), out)


def _refuse_another_policy(database: Database, settings: ServiceSettings, folder: Path) -> None:
    if any(key.used for key in Accounts(database).all()):
        earlier = LastServed.of(database).policy
        if changes := differences(earlier.model_dump(), settings.policy.model_dump(), "api"):
            raise InputError(
                f"{folder} holds answers of another API ({'; '.join(changes)}); use another --out."
            )


def _key_for(database: Database, run_folder: Path) -> str:
    """Each run has a key of its own. A resumed one keeps its key, under a fresh secret."""
    accounts, secret = Accounts(database), new_secret()
    name = f"{run_folder.name} {secrets.token_hex(4)}"
    sent = Journal(run_folder).first_key
    key_id = History(database).key_that_sent(sent) if sent else None
    if key_id is None:
        accounts.create(NewKey(name=name), secret)
    else:
        accounts.replace_secret(key_id, secret)
    return secret
