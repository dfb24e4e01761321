"""How many processes a run asks for, and a worker has devices for."""

import sqlalchemy as sa
from alembic import op

revision = "0004"
down_revision = "0003"


def upgrade() -> None:
    """Add the column `processes` to the runs and the workers, with 1 in existing rows."""
    for table in ("runs", "workers"):
        op.add_column(table, sa.Column("processes", sa.Integer, nullable=False, server_default="1"))
