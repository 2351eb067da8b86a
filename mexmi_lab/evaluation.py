"""A scenario from start to report: prepare, serve, attack over HTTP, score."""

import secrets
from pathlib import Path

from attacker_client.connection import Connection
from attacker_client.extraction import attack
from attacker_client.journal import Journal
from mexmi_lab import referee
from mexmi_lab.launcher import served
from mexmi_lab.preparation import POOL, VICTIM, prepare
from mexmi_lab.report import write_report
from mexmi_lab.results import Results
from mexmi_lab.scenario import Scenario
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


def evaluate(scenario: Scenario, folder: Path, data: Path | None = None) -> Results:
    """Run every attacker of a scenario. Run again, it reuses or resumes what is in `folder`."""
    runs = {folder / "attacks" / run.folder_name: run for run in scenario.runs()}
    prepare(scenario, folder, data)
    with sole_use(folder):
        address = f"sqlite:///{(folder / 'ledger.db').resolve()}"
        settings = ServiceSettings(
            victim=folder / VICTIM, database=address, policy=scenario.api.policy
        )
        with Database.open(address) as database:
            _refuse_another_policy(database, settings, folder)
            settings = preflight(settings)
            keys = {path: _key_for(database, path) for path in runs}
            pool = Pool.read(folder / POOL)
            with served(settings, folder / "server.log") as url:
                if scenario.api.protocol == "modelarts":
                    url += f"/v1/infers/{MODEL_NAME}"
                for path, run in runs.items():
                    with Connection(url, keys[path]) as connection:
                        attack(connection, pool, run.settings, path, f"Attacking: {path.name}")
            results = referee.score(
                folder, [(run.name, path) for path, run in runs.items()], database
            )
        write_report(results, folder)
        return results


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
