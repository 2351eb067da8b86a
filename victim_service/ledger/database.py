"""Connections and transactions on SQLite or PostgreSQL."""

import secrets
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager, nullcontext
from pathlib import Path
from typing import Any, Self

from alembic import command
from alembic.config import Config
from alembic.util import CommandError
from filelock import FileLock
from sqlalchemy import (
    URL,
    ClauseElement,
    Connection,
    Table,
    create_engine,
    event,
    inspect,
    make_url,
    select,
)
from sqlalchemy.dialects import postgresql, sqlite
from sqlalchemy.engine.interfaces import DBAPICursor
from sqlalchemy.exc import ArgumentError, DBAPIError, SQLAlchemyError

from shared.errors import InputError, MexmiError
from shared.files import OWNER_ONLY
from victim_service.ledger import schema

# SQLite gives the second for a quota or a limit on file size, and the third for its index's file.
_NO_ROOM = ("SQLITE_FULL", "SQLITE_IOERR_WRITE", "SQLITE_IOERR_SHMSIZE", "53100")
_MIGRATION_LOCK = 0x4D45784D49
# SQLite has no row locks, so a transaction takes the write lock before it reads anything.
_TAKE_WRITE_LOCK = "BEGIN IMMEDIATE"
# Without these, a host that has vanished is waited for until TCP gives up, after hours.
_POSTGRESQL_WAITS = {"connect_timeout": 5, "keepalives_idle": 10, "tcp_user_timeout": 20_000}


class LedgerError(MexmiError):
    """The database is down, full or damaged."""


class DiskFull(LedgerError):
    """Waiting will not mend it."""


class Database:
    """Use `open`, which also brings the tables up to date."""

    def __init__(self, url: URL) -> None:
        self.is_sqlite = url.get_backend_name() == "sqlite"
        self.file = url.database if self.is_sqlite else None
        self.name = url.set(query={}).render_as_string(hide_password=True)
        # SQLite has one writer, and its own waiting polls with sleeps.
        self._writer = threading.Lock() if self.is_sqlite else nullcontext()
        waits = {"timeout": 10} if self.is_sqlite else _POSTGRESQL_WAITS
        # Parameters hold users' inputs, which must stay out of error messages.
        self._engine = create_engine(
            url,
            connect_args=waits,
            hide_parameters=True,
            max_overflow=-1,
            paramstyle="qmark" if self.is_sqlite else "format",
        )
        event.listen(self._engine, "connect", self._configure)

    @classmethod
    def open(cls, address: str, create: bool = True) -> Self:
        url = _parse_url(address)
        database = cls(url)
        try:
            if database.is_sqlite:
                path = Path(str(url.database))
                _ensure_file(path, create)
                # Switching to WAL fails rather than waits when two processes start together.
                with FileLock(f"{path}.lock"):
                    database._migrate()
            else:
                database._migrate()
        except MexmiError as error:
            database.close()
            raise InputError(str(error)) from None
        return database

    def close(self) -> None:
        self._engine.dispose()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @contextmanager
    def read(self) -> Iterator[Connection]:
        try:
            with self._engine.connect() as connection:
                yield connection
        except SQLAlchemyError as error:
            raise self._failure(error) from None

    @contextmanager
    def write(self) -> Iterator[Connection]:
        """One transaction, on disk when the block ends."""
        with self._writer, self.read() as connection, connection.begin():
            if self.is_sqlite:
                connection.exec_driver_sql(_TAKE_WRITE_LOCK)
            yield connection

    @contextmanager
    def write_compiled(self) -> Iterator[DBAPICursor]:
        """As `write`, on the driver's cursor, for statements from `compile`.

        Skipping SQLAlchemy's work on each execution is worth a fifth of the server's throughput.
        """
        with self._writer, self.read_compiled() as cursor:
            if self.is_sqlite:
                cursor.execute(_TAKE_WRITE_LOCK)
            yield cursor

    @contextmanager
    def read_compiled(self) -> Iterator[DBAPICursor]:
        try:
            with closing(self._engine.raw_connection()) as connection:
                yield connection.cursor()
                connection.commit()
        except (SQLAlchemyError, self._engine.dialect.loaded_dbapi.Error) as error:
            if not self.is_sqlite:
                self._engine.dispose()  # After a restart, every pooled connection is dead.
            raise self._failure(error) from None

    def compile(self, statement: ClauseElement) -> str:
        """SQL for this database, with positional parameters."""
        return str(statement.compile(self._engine))

    def upsert(self, table: Table) -> sqlite.Insert | postgresql.Insert:
        """An INSERT that can be told what to do on a conflict."""
        return sqlite.insert(table) if self.is_sqlite else postgresql.insert(table)

    def fact(self, name: str) -> str | None:
        with self.read() as connection:
            value: str | None = connection.scalar(
                select(schema.facts.c.value).where(schema.facts.c.name == name)
            )
        return value

    def set_fact(self, name: str, value: str, overwrite: bool = True) -> None:
        insert = self.upsert(schema.facts).values(name=name, value=value)
        with self.write() as connection:
            connection.execute(
                insert.on_conflict_do_update(index_elements=["name"], set_={"value": value})
                if overwrite
                else insert.on_conflict_do_nothing()
            )

    def probe_writing(self) -> None:
        """Raise LedgerError unless a row larger than a typical request can be written."""
        self.set_fact("probe", secrets.token_hex(32 << 10))

    def _failure(self, error: Exception) -> LedgerError:
        cause = error.orig if isinstance(error, DBAPIError) else error
        summary = str(cause).partition("\n")[0].rstrip(".")
        code = getattr(cause, "sqlite_errorname", None) or getattr(cause, "sqlstate", None)
        kind = DiskFull if code in _NO_ROOM else LedgerError
        return kind(f"The database {self.name} cannot be used: {summary}.")

    def _configure(self, connection: Any, _: object) -> None:
        if self.is_sqlite:
            connection.executescript(
                # On macOS, only a full fsync reaches the disk.
                "PRAGMA journal_mode=WAL; PRAGMA synchronous=FULL; PRAGMA fullfsync=ON; "
                "PRAGMA foreign_keys=ON"
            )
        else:
            # A replica that freezes mid-transaction must not hold a key's row for ever.
            connection.execute("SET idle_in_transaction_session_timeout='30s'")
            connection.commit()

    def _migrate(self) -> None:
        config = Config()
        scripts = str(Path(__file__).with_name("migrations"))
        config.set_main_option("script_location", scripts.replace("%", "%%"))
        with self.write() as connection:
            if not self.is_sqlite:
                connection.exec_driver_sql(f"SELECT pg_advisory_xact_lock({_MIGRATION_LOCK})")
            tables = inspect(connection).get_table_names()
            if tables and schema.requests.name not in tables:
                raise InputError(f"The database {self.name} holds another program's tables.")
            config.attributes["connection"] = connection
            try:
                command.upgrade(config, "head")
            except CommandError:
                raise InputError(f"The database {self.name} comes from a newer version.") from None


def _parse_url(address: str) -> URL:
    expected = "The database URL must look like sqlite:///FILE or postgresql://USER@HOST/NAME."
    try:
        url = make_url(address)
    except ArgumentError, ValueError:
        raise InputError(expected) from None
    if url.get_backend_name() in ("postgresql", "postgres"):
        return url.set(drivername="postgresql+psycopg")
    if url.get_backend_name() != "sqlite" or url.host or url.database in (None, "", ":memory:"):
        raise InputError(expected)
    return url.set(drivername="sqlite")


def _ensure_file(path: Path, create: bool) -> None:
    if path.exists():
        return
    if not create:
        raise InputError(f"There is no database at {path}; name one with --database.")
    path.parent.mkdir(parents=True, exist_ok=True)
    # It will hold every input that callers send.
    path.touch(OWNER_ONLY)
