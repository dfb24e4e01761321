"""Browsers' sessions, the files that are to be removed, and a dataset's description in the file store."""

import sqlalchemy as sa
from alembic import op

revision = "0005"
down_revision = "0004"


def upgrade() -> None:
    """Create the tables `sessions` and `removals`, and add the column `description_path` to the datasets."""
    op.create_table(
        "sessions",
        sa.Column("digest", sa.Text, nullable=False),
        sa.Column("expires_at", sa.Double, nullable=False),
        sa.PrimaryKeyConstraint("digest", name="pk_sessions"),
    )
    op.create_table(
        "removals",
        sa.Column("id", sa.Text, nullable=False),
        sa.Column("path", sa.Text),
        sa.Column("due_at", sa.Double, nullable=False),
        sa.Column("being_written", sa.Boolean, nullable=False),
        sa.PrimaryKeyConstraint("id", name="pk_removals"),
    )
    op.add_column("datasets", sa.Column("description_path", sa.Text))
