"""What `mexmi serve` sets up and prints, so that a first query is one paste away."""

import shlex
import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import orjson

from shared.config import parse
from shared.errors import InputError
from shared.files import read_array
from shared.modalities.task import MODEL_NAME
from shared.models.bundle import BundleRecord
from victim_service.detectors.calibration import HONEST_FILE
from victim_service.ledger.accounts import Accounts, NewKey, Terms, new_secret
from victim_service.ledger.database import Database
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


def banner(settings: ServiceSettings, url: str, keys: MadeKeys) -> str:
    lines = [f"Serving model '{MODEL_NAME}' at {url} (console: /admin, API reference: /docs)"]
    if keys.api:
        lines.append(f"API key, shown only now:   {keys.api}")
    if keys.admin:
        lines.append(f"Admin key, shown only now: {keys.admin}")
    header = (
        shlex.quote(f"X-Auth-Token: {keys.api}") if keys.api else '"X-Auth-Token: $MEXMI_API_KEY"'
    )
    route = shlex.quote(f"{url}/v1/infers/{MODEL_NAME}")
    lines += ["Try it:", f"curl -H {header} {_sample_arguments(settings.victim)} {route}"]
    return "\n".join(lines)


def _sample_arguments(victim: Path) -> str:
    spec = BundleRecord.read(victim).task.inputs
    # Noise stands in for models that bring no honest inputs, such as stolen copies.
    honest = victim / HONEST_FILE
    row = (
        spec.unpack(read_array(honest))
        if honest.exists()
        else spec.noise(1, np.random.default_rng(0))
    )[0]
    if spec.travels_as_file:
        upload = spec.to_upload(row)
        suffix, content, arguments = upload.suffix, upload.content, ["-F", "images=@{}"]
    else:
        content = orjson.dumps({"data": {"req_data": [spec.to_record(row)]}})
        suffix, arguments = (
            ".json",
            ["-H", "Content-Type: application/json", "--data-binary", "@{}"],
        )
    # A private temporary file: the sample is real data, and the working folder may be read-only.
    with tempfile.NamedTemporaryFile(prefix="mexmi-sample-", suffix=suffix, delete=False) as file:
        file.write(content)
    return shlex.join(argument.replace("{}", file.name) for argument in arguments)
