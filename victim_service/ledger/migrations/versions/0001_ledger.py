"""Create the ledger."""

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None


def upgrade() -> None:
    op.create_table(
        "facts",
        sa.Column("name", sa.Text, primary_key=True),
        sa.Column("value", sa.Text, nullable=False),
    )
    op.create_table(
        "api_keys",
        sa.Column("id", sa.Integer, primary_key=True),
        sa.Column("name", sa.Text, nullable=False, unique=True),
        sa.Column("digest", sa.Text, nullable=False, unique=True),
        sa.Column("status", sa.Text, nullable=False),
        sa.Column("quota", sa.BigInteger),
        sa.Column("rate_limit", sa.Double),
        sa.Column("price", sa.Double, nullable=False),
        sa.Column("created_at", sa.Double, nullable=False),
        sa.Column("used", sa.BigInteger, nullable=False),
        sa.Column("pruned", sa.BigInteger, nullable=False),
        sa.Column("paid_until", sa.Double, nullable=False),
    )
    op.create_table(
        "requests",
        sa.Column("id", sa.BigInteger().with_variant(sa.Integer, "sqlite"), primary_key=True),
        sa.Column("key_id", sa.Integer, sa.ForeignKey("api_keys.id"), nullable=False),
        sa.Column("query_offset", sa.BigInteger, nullable=False),
        sa.Column("query_count", sa.Integer, nullable=False),
        sa.Column("answered_at", sa.Double, nullable=False),
        sa.Column("protocol", sa.Text, nullable=False),
        sa.Column("idempotency_key", sa.Text),
        sa.Column("inputs_digest", sa.LargeBinary),
        sa.Column("labels", sa.LargeBinary, nullable=False),
        sa.Column("scores", sa.LargeBinary, nullable=False),
        sa.Column("raw_scores", sa.LargeBinary, nullable=False),
        sa.Column("inputs", sa.LargeBinary),
    )
    op.create_index("requests_in_order", "requests", ["key_id", "query_offset"], unique=True)
    retried = sa.text("idempotency_key IS NOT NULL")
    op.create_index(
        "requests_by_idempotency_key",
        "requests",
        ["idempotency_key", "key_id"],
        unique=True,
        sqlite_where=retried,
        postgresql_where=retried,
    )
    odds = sa.Column("log_odds", sa.Double)
    for table, content, *more in (("evidence", "summary", odds), ("snapshots", "state")):
        op.create_table(
            table,
            sa.Column("key_id", sa.Integer, sa.ForeignKey("api_keys.id"), primary_key=True),
            sa.Column("detector", sa.Text, primary_key=True),
            sa.Column("folded", sa.BigInteger, nullable=False),
            *more,
            sa.Column(content, sa.LargeBinary, nullable=False),
        )
    op.create_table(
        "alerts",
        sa.Column("key_id", sa.Integer, sa.ForeignKey("api_keys.id"), primary_key=True),
        sa.Column("detector", sa.Text, primary_key=True),
        sa.Column("query", sa.BigInteger, primary_key=True),
        sa.Column("reason", sa.Text, primary_key=True),
        sa.Column("value", sa.Double, nullable=False),
        sa.Column("raised_at", sa.Double, nullable=False, index=True),
    )
    if op.get_bind().dialect.name == "postgresql":
        # Pixels barely compress, and trying would slow every commit.
        op.execute("ALTER TABLE requests ALTER COLUMN inputs SET STORAGE EXTERNAL")
        op.execute("ALTER TABLE snapshots ALTER COLUMN state SET STORAGE EXTERNAL")
