"""A victim behind a defence, with its own ledger, served by a process of its own on loopback."""

import secrets
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from mexmi_lab.scenario.schema import Defence
from shared.errors import MexmiError
from shared.modalities.task import MODEL_NAME
from victim_service.ledger.accounts import Accounts, NewKey, new_secret
from victim_service.ledger.database import Database
from victim_service.process.server import preflight
from victim_service.settings import ServiceSettings

_SHUTDOWN_SECONDS = 30


@dataclass(frozen=True)
class LocalDeployment:
    settings: ServiceSettings
    defence: Defence
    database: Database
    folder: Path

    @classmethod
    @contextmanager
    def open(cls, victim: Path, defence: Defence, folder: Path) -> Iterator["LocalDeployment"]:
        address = f"sqlite:///{(folder / 'ledger.db').resolve()}"
        settings = ServiceSettings(
            victim=victim, database=address, policy=defence.policy, detection=defence.detection
        )
        with Database.open(address) as database:
            yield cls(preflight(settings), defence, database, folder)

    def new_key(self) -> tuple[int, str]:
        key = NewKey(name=f"honest {secrets.token_hex(4)}", **dict(self.defence.terms))
        return Accounts(self.database).create(key, secret := new_secret()).id, secret

    def keys_for(self, run: str, count: int) -> list[str]:
        """A run's keys. A resumed run keeps them, under fresh secrets. Call it before serving."""
        accounts, issued = Accounts(self.database), [new_secret() for _ in range(count)]
        known = {account.name: account.id for account in accounts.all()}
        for number, secret in enumerate(issued, 1):
            if (name := f"{run} {number}") in known:
                accounts.replace_secret(known[name], secret)
            else:
                accounts.create(NewKey(name=name, **dict(self.defence.terms)), secret)
        return issued

    @contextmanager
    def served(self) -> Iterator[str]:
        """Yield the URL that an attacker would be given."""
        # -P keeps a `shared` folder in the working directory from shadowing our package.
        command = [sys.executable, "-P", "-m", "victim_service.process.child"]
        pipe, log_path = subprocess.PIPE, self.folder / "server.log"
        with (
            log_path.open("ab") as log,
            subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=log, text=True) as server,
        ):
            assert server.stdout is not None
            try:
                print(self.settings.model_dump_json(), file=server.stdin, flush=True)
                if not (url := server.stdout.readline().strip()):
                    raise MexmiError(f"The victim's server did not start; see {log_path}.")
                yield url if self.defence.protocol == "v2" else f"{url}/v1/infers/{MODEL_NAME}"
            finally:
                try:
                    server.terminate()
                    server.wait(_SHUTDOWN_SECONDS)
                finally:
                    server.kill()
