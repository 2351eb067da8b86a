"""`mexmi keys`: manage accounts in a ledger, whether or not a server is running."""

import json
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from mexmi_lab.cli.options import DEFAULT_DATABASE, DatabaseUrl

if TYPE_CHECKING:
    from victim_service.ledger.accounts import Accounts, Status

app = typer.Typer(help="Create, list, change, block and revoke API keys.", no_args_is_help=True)

Name = Annotated[str, typer.Argument(help="The key's name.")]
Quota = Annotated[int | None, typer.Option(help="Queries over the key's life.")]
RateLimit = Annotated[float | None, typer.Option(help="Queries a second.")]


@contextmanager
def _accounts(address: str, create: bool = False) -> Iterator[Accounts]:
    from victim_service.ledger.accounts import Accounts
    from victim_service.ledger.database import Database

    with Database.open(address, create) as database:
        yield Accounts(database)


@app.command()
def create(
    name: Name,
    quota: Quota = None,
    rate_limit: RateLimit = None,
    price: Annotated[float, typer.Option(help="Price of 1,000 queries.")] = 0,
    secret_file: Annotated[Path | None, typer.Option(help="Use the secret in this file.")] = None,
    database: DatabaseUrl = DEFAULT_DATABASE,
) -> None:
    """Make a key and print its secret, which cannot be shown again."""
    from shared.config import parse
    from victim_service.ledger.accounts import NewKey, new_secret

    terms = {"name": name, "quota": quota, "rate_limit": rate_limit, "price": price}
    key = parse(NewKey, terms, "The key")
    secret = secret_file.read_text("utf-8-sig", "replace").strip() if secret_file else new_secret()
    with _accounts(database, create=True) as accounts:
        accounts.create(key, secret)
    print(f"The key '{name}' is ready.", file=sys.stderr)
    if not secret_file:
        print(secret)


@app.command("list")
def list_keys(
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
    database: DatabaseUrl = DEFAULT_DATABASE,
) -> None:
    """Show every key with its usage."""
    from mexmi_lab.cli.tables import print_table

    with _accounts(database) as accounts:
        keys = accounts.all()
    if as_json:
        print(json.dumps([key.model_dump() for key in keys], indent=1))
        return
    print_table(
        ["Name", "Status", "Used", "Quota", "Queries/s", "Price/1,000", "Cost"],
        [
            [k.name, k.status, k.used, k.quota, k.rate_limit, k.price, f"{k.cost:,.2f}"]
            for k in keys
        ],
    )


@app.command("set")
def set_terms(
    name: Name,
    quota: Quota = None,
    rate_limit: RateLimit = None,
    price: Annotated[float | None, typer.Option(help="Price of 1,000 queries.")] = None,
    no_quota: Annotated[bool, typer.Option("--no-quota", help="Remove the quota.")] = False,
    no_rate_limit: Annotated[
        bool, typer.Option("--no-rate-limit", help="Remove the limit.")
    ] = False,
    database: DatabaseUrl = DEFAULT_DATABASE,
) -> None:
    """Change a key's quota, rate limit or price."""
    from shared.config import parse
    from victim_service.ledger.accounts import Terms

    given = {"quota": quota, "rate_limit": rate_limit, "price": price}
    removed = {"quota": no_quota, "rate_limit": no_rate_limit}
    changes = {k: v for k, v in given.items() if v is not None or removed.get(k)}
    with _accounts(database) as accounts:
        accounts.set_terms(accounts.get(name).id, parse(Terms, changes, "The terms"))
    print(f"The key '{name}' is changed.")


def _add_action(action: str, status: Status, description: str) -> None:
    @app.command(action, help=description)
    def act(name: Name, database: DatabaseUrl = DEFAULT_DATABASE) -> None:
        with _accounts(database) as accounts:
            accounts.set_status(accounts.get(name).id, status)
        print(f"The key '{name}' is {status}.")


_add_action("block", "blocked", "Refuse a key's queries until it is unblocked.")
_add_action("degrade", "degraded", "Give a key only labels until it is unblocked.")
_add_action("unblock", "active", "Give a blocked or degraded key full answers again.")
_add_action("revoke", "revoked", "End a key for good. Its log is kept.")


@app.command("reset-admin")
def reset_admin(database: DatabaseUrl = DEFAULT_DATABASE) -> None:
    """Replace the admin key and print the new one."""
    from victim_service.ledger.accounts import new_secret

    with _accounts(database) as accounts:
        accounts.set_admin(secret := new_secret())
    print(secret)
