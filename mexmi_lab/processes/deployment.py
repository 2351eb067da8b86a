"""A victim behind a defence, with its own ledger, served by a process of its own on loopback."""

import atexit
import json
import secrets
import subprocess
import sys
from collections.abc import Callable, Iterator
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

_idle_launchers: list[subprocess.Popen[str]] = []


@dataclass(frozen=True)
class LocalDeployment:
    settings: ServiceSettings
    defence: Defence
    database: Database
    folder: Path

    @classmethod
    @contextmanager
    def open(cls, victim: Path, defence: Defence, folder: Path) -> Iterator[LocalDeployment]:
        address = f"sqlite:///{(folder / 'ledger.db').resolve()}"
        settings = ServiceSettings(
            victim=victim.resolve(),
            database=address,
            policy=defence.policy,
            detection=defence.detection,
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
        request = [str((self.folder / "server.log").resolve()), self.settings.model_dump_json()]
        with _launcher() as exchange:
            url = exchange(json.dumps(request))
            try:
                yield url if self.defence.protocol == "v2" else f"{url}/v1/infers/{MODEL_NAME}"
            finally:
                exchange("")


@contextmanager
def _launcher() -> Iterator[Callable[[str], str]]:
    """Yield a way to talk to `victim_service.process.child`, which is kept for the next server."""
    # -P keeps a `shared` folder in the working directory from shadowing our package.
    command, pipe = [sys.executable, "-P", "-m", "victim_service.process.child"], subprocess.PIPE
    if _idle_launchers:
        launcher = _idle_launchers.pop()
    else:
        launcher = subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True)

    def exchange(line: str) -> str:
        assert launcher.stdout is not None
        print(line, file=launcher.stdin, flush=True)
        if not (reply := launcher.stdout.readline()):
            raise MexmiError("The process that starts the victim's servers has ended.")
        return reply.strip()

    try:
        yield exchange
    except BaseException:
        launcher.communicate()
        raise
    _idle_launchers.append(launcher)


@atexit.register
def _end_launchers() -> None:
    while _idle_launchers:
        _idle_launchers.pop().communicate()
