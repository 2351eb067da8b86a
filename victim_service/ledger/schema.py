"""The tables as they are today. Changing one needs a revision in `migrations/versions`."""

from sqlalchemy import (
    BigInteger,
    Column,
    Double,
    ForeignKey,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    Table,
    Text,
    text,
)

IMPORTED, WITHHELD = "import", "withheld"
"""In place of a request's protocol: it is from another log, or its answers never left."""

metadata = MetaData()

facts = Table(
    "facts",
    metadata,
    Column("name", Text, primary_key=True),
    Column("value", Text, nullable=False),
)

keys = Table(
    "api_keys",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("name", Text, nullable=False, unique=True),
    Column("digest", Text, nullable=False, unique=True),
    Column("status", Text, nullable=False),
    Column("quota", BigInteger),
    Column("rate_limit", Double),
    Column("price", Double, nullable=False),
    Column("created_at", Double, nullable=False),
    Column("used", BigInteger, nullable=False),
    # The inputs of the key's first `pruned` queries are gone.
    Column("pruned", BigInteger, nullable=False),
    # When the rate limit will have caught up with what the key has sent.
    Column("paid_until", Double, nullable=False),
    # Of those `used`: logged as evidence, but neither answered nor charged.
    Column("withheld", BigInteger, nullable=False, server_default="0"),
)

# One row holds a request's queries, numbered from `query_offset + 1` within their key.
requests = Table(
    "requests",
    metadata,
    Column("id", BigInteger().with_variant(Integer, "sqlite"), primary_key=True),
    Column("key_id", Integer, ForeignKey(keys.c.id), nullable=False),
    Column("query_offset", BigInteger, nullable=False),
    Column("query_count", Integer, nullable=False),
    Column("answered_at", Double, nullable=False),
    Column("protocol", Text, nullable=False),
    Column("idempotency_key", Text),
    Column("inputs_digest", LargeBinary),
    Column("labels", LargeBinary, nullable=False),
    Column("scores", LargeBinary, nullable=False),
    Column("raw_scores", LargeBinary, nullable=False),
    # Last, so that SQLite reads the other columns without touching it.
    Column("inputs", LargeBinary),
    Index("requests_in_order", "key_id", "query_offset", unique=True),
    Index(
        "requests_by_idempotency_key",
        "idempotency_key",
        "key_id",
        unique=True,
        sqlite_where=text("idempotency_key IS NOT NULL"),
        postgresql_where=text("idempotency_key IS NOT NULL"),
    ),
)


def _per_detector(name: str, content: str, *more: Column[float]) -> Table:
    return Table(
        name,
        metadata,
        Column("key_id", Integer, ForeignKey(keys.c.id), primary_key=True),
        Column("detector", Text, primary_key=True),
        Column("folded", BigInteger, nullable=False),
        *more,
        Column(content, LargeBinary, nullable=False),
    )


evidence = _per_detector(
    "evidence", "summary", Column("log_odds", Double), Column("suspicion", Double)
)
snapshots = _per_detector("snapshots", "state")

alerts = Table(
    "alerts",
    metadata,
    Column("key_id", Integer, ForeignKey(keys.c.id), primary_key=True),
    Column("detector", Text, primary_key=True),
    Column("query", BigInteger, primary_key=True),
    Column("reason", Text, primary_key=True),
    Column("value", Double, nullable=False),
    Column("raised_at", Double, nullable=False, index=True),
    Column("detail", Text),
    # The operator's note, once they have dismissed it.
    Column("dismissal", Text),
    # When a webhook may next be sent it. Null once one has taken it.
    Column("webhook_due", Double),
)

actions = Table(
    "actions",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("key_id", Integer, ForeignKey(keys.c.id), nullable=False),
    Column("done_at", Double, nullable=False),
    Column("action", Text, nullable=False),
    Column("detail", Text, nullable=False),
)
