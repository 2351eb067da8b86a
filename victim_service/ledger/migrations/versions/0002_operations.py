"""Withheld requests, keys' ranking, alerts' handling, and operators' actions."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    withheld = sa.Column("withheld", sa.BigInteger, nullable=False, server_default="0")
    op.add_column("api_keys", withheld)
    op.add_column("evidence", sa.Column("suspicion", sa.Double))
    op.add_column("alerts", sa.Column("detail", sa.Text))
    op.add_column("alerts", sa.Column("dismissal", sa.Text))
    op.add_column("alerts", sa.Column("webhook_due", sa.Double))
    op.create_table(
        "actions",
        sa.Column("id", sa.Integer, primary_key=True),
        sa.Column("key_id", sa.Integer, sa.ForeignKey("api_keys.id"), nullable=False),
        sa.Column("done_at", sa.Double, nullable=False),
        sa.Column("action", sa.Text, nullable=False),
        sa.Column("detail", sa.Text, nullable=False),
    )
