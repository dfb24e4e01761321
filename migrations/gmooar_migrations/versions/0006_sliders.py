"""Whether a run's model is stored with its exported slider."""

import sqlalchemy as sa
from alembic import op

revision = "0006"
down_revision = "0005"


def upgrade() -> None:
    """Add the column `has_slider` to the runs, with false in existing rows."""
    op.add_column("runs", sa.Column("has_slider", sa.Boolean, nullable=False, server_default=sa.false()))
