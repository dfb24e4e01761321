"""A run's recipe."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    """Add the column `recipe` to the runs."""
    op.add_column("runs", sa.Column("recipe", sa.JSON))
