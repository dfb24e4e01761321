"""Datasets, runs, snapshots, pins and workers."""

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None


def _create_identified(table: str, *columns: sa.schema.SchemaItem) -> None:
    op.create_table(
        table,
        sa.Column("id", sa.Text, nullable=False),
        sa.Column("name", sa.Text, nullable=False, index=True),
        sa.Column("created_at", sa.Double, nullable=False, index=True),
        *columns,
        sa.PrimaryKeyConstraint("id", name=f"pk_{table}"),
    )


def _run_id(table: str) -> sa.schema.SchemaItem:
    key = sa.ForeignKey("runs.id", name=f"fk_{table}_run_id", ondelete="CASCADE")
    return sa.Column("run_id", sa.Text, key, nullable=False)


def upgrade() -> None:
    """Create the first five tables."""
    _create_identified(
        "datasets",
        sa.Column("rows", sa.Integer, nullable=False),
        sa.Column("profile", sa.JSON, nullable=False),
        sa.Column("preview", sa.JSON, nullable=False),
        sa.Column("table_path", sa.Text, nullable=False),
    )
    _create_identified(
        "runs",
        sa.Column("spec", sa.JSON, nullable=False),
        sa.Column("dataset_id", sa.Text, sa.ForeignKey("datasets.id", name="fk_runs_dataset_id"), index=True),
        sa.Column("sweep", sa.Text, index=True),
        sa.Column("objective_names", sa.JSON, nullable=False),
        sa.Column("warnings", sa.JSON, nullable=False),
        sa.Column("device", sa.Text, nullable=False),
        sa.Column("idempotency_key", sa.Text),
        sa.Column("request_digest", sa.Text),
        sa.Column("status", sa.Text, nullable=False, index=True),
        sa.Column("progress", sa.Double, nullable=False),
        sa.Column("activity", sa.Text),
        sa.Column("hypervolume", sa.Double, index=True),
        sa.Column("thumbnail", sa.JSON),
        sa.Column("error", sa.Text),
        sa.Column("log", sa.Text, nullable=False),
        sa.Column("model_path", sa.Text),
        sa.Column("outcome", sa.JSON),
        sa.Column("started_at", sa.Double),
        sa.Column("finished_at", sa.Double),
        sa.Column("attempt", sa.Integer, nullable=False),
        sa.Column("deaths", sa.Integer, nullable=False),
        sa.Column("worker", sa.Text),
        sa.Column("due_at", sa.Double, nullable=False),
        sa.Column("sent_at", sa.Double, nullable=False),
        sa.Column("resends", sa.Integer, nullable=False),
        sa.Column("checkpoint_path", sa.Text),
        sa.Column("checkpoint_snapshots", sa.Integer, nullable=False),
        sa.Column("resumed_from_step", sa.Integer),
        sa.UniqueConstraint("idempotency_key", name="uq_runs_idempotency_key"),
    )
    op.create_table(
        "snapshots",
        _run_id("snapshots"),
        sa.Column("seq", sa.Integer, nullable=False),
        sa.Column("content", sa.JSON, nullable=False),
        sa.PrimaryKeyConstraint("run_id", "seq", name="pk_snapshots"),
    )
    _create_identified(
        "pins",
        _run_id("pins"),
        sa.Column("content", sa.JSON, nullable=False),
        sa.UniqueConstraint("run_id", "name", name="uq_pins_run_id"),
    )
    op.create_table(
        "workers",
        sa.Column("name", sa.Text, nullable=False),
        sa.Column("device", sa.Text, nullable=False),
        sa.Column("hardware", sa.Text, nullable=False),
        sa.Column("expires_at", sa.Double, nullable=False),
        sa.PrimaryKeyConstraint("name", name="pk_workers"),
    )
