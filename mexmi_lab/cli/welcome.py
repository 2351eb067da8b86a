"""What `mexmi serve` sets up and prints, so that a first query is one paste away."""

import shlex
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import orjson

from shared.client.connection import without_query
from shared.config import parse
from shared.errors import InputError
from shared.files import write_bytes
from shared.modalities.task import MODEL_NAME
from shared.models.bundle import BundleRecord
from shared.models.runtimes.upstream import UpstreamRecord
from victim_service.gateway import abilities
from victim_service.ledger.accounts import Accounts, NewKey, Terms, new_secret
from victim_service.ledger.database import Database
from victim_service.marks import MarkSecrets, commitment_to
from victim_service.settings import ServiceSettings


@dataclass(frozen=True)
class MadeKeys:
    """Secrets made just now. Ones that the user supplied are never printed."""

    api: str | None
    admin: str | None


def first_keys(
    address: str, api_key: str | None, admin_key: str | None, quota: int | None, always_new: bool
) -> MadeKeys:
    terms = parse(Terms, {} if quota is None else {"quota": quota}, "--quota")
    with Database.open(address) as database:
        accounts = Accounts(database)
        # Whatever can fail comes before a secret is made, since one never shown is lost.
        if admin_key:
            accounts.set_admin(admin_key)
        existing = accounts.all()
        made_api = new_secret() if api_key is None and (always_new or not existing) else None
        if secret := api_key or made_api:
            name = f"key-{existing[-1].id + 1}" if existing else "first"
            account = accounts.holder_of(secret) or accounts.create(NewKey(name=name), secret)
            if account.status == "revoked":
                raise InputError("The key in MEXMI_API_KEY has been revoked; set another.")
        else:
            account = existing[0]
        accounts.set_terms(account.id, terms)
        if made_admin := None if accounts.has_admin() else new_secret():
            accounts.set_admin(made_admin)
    return MadeKeys(made_api, made_admin)


def banner(settings: ServiceSettings, url: str, keys: MadeKeys, scratch: Path) -> str:
    """The `curl` line reads its sample input from a file that is written in `scratch`."""
    victim, lines = settings.victim, [_opening(settings, url)]
    if settings.mark_secrets:
        commitment = commitment_to(MarkSecrets.load(settings.mark_secrets).latest)
        lines += [
            f"Marks' commitment, to publish now: {commitment}",
            f"Back up {settings.mark_secrets} and keep it secret: tracing needs it.",
        ]
    if keys.api:
        lines.append(f"API key, shown only now:   {keys.api}")
    if keys.admin:
        lines.append(f"Admin key, shown only now: {keys.admin}")
    if settings.gateway:
        return "\n".join([*lines, "Clients keep their path and format, and change only the host."])
    header = (
        shlex.quote(f"X-Auth-Token: {keys.api}") if keys.api else '"X-Auth-Token: $MEXMI_API_KEY"'
    )
    route = shlex.quote(f"{url}/v1/infers/{MODEL_NAME}")
    lines += ["Try it:", f"curl -H {header} {_sample_arguments(victim, scratch)} {route}"]
    return "\n".join(lines)


def _opening(settings: ServiceSettings, url: str) -> str:
    if not (gateway := settings.gateway):
        return f"Serving model '{MODEL_NAME}' at {url} (console: /admin, API reference: /docs)"
    upstream = without_query(gateway.upstream or UpstreamRecord.read(settings.victim).url)
    acts = "It only watches" if gateway.watch_only else f"Answers: {settings.policy.describe()}"
    detectors = ", ".join(each.kind for each in settings.detection.detectors) or "none"
    return (
        f"Serving a gateway to {upstream} at {url} (console: /admin)\n"
        f"{abilities.describe(BundleRecord.read(settings.victim))}\n{acts}. Detectors: {detectors}."
    )


def _sample_arguments(victim: Path, scratch: Path) -> str:
    spec = BundleRecord.read(victim).task.inputs
    # Made up, since the file outlives a server that is killed.
    (row,) = spec.noise(1, np.random.default_rng(0))
    if spec.travels_as_file:
        upload = spec.to_upload(row)
        write_bytes(file := scratch / f"sample{upload.suffix}", upload.content)
        return shlex.join(["-F", f"images=@{file}"])
    body = orjson.dumps({"data": {"req_data": [spec.to_record(row)]}})
    write_bytes(file := scratch / "sample.json", body)
    return shlex.join(["-H", "Content-Type: application/json", "--data-binary", f"@{file}"])
