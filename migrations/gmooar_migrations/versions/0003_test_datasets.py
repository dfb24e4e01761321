"""A run's test file."""

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    """Add the indexed column `test_dataset_id` to the runs."""
    op.add_column("runs", sa.Column("test_dataset_id", sa.Text))
    op.create_index("ix_runs_test_dataset_id", "runs", ["test_dataset_id"])
