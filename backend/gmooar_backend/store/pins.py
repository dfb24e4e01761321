"""Points of a run's front that someone has named."""

from sqlalchemy import select

from gmooar import limits
from gmooar.schema.goal import Goal, Selection
from gmooar.schema.service import Pin
from gmooar.storage.upgrade import FORMAT_VERSION, upgrade_pin
from gmooar_backend.store.database import ConflictError, Database, NotFoundError
from gmooar_backend.store.tables import PinRow, RunRow, fetch, new_id


class Pins:
    """The pins of all runs.

    Args:
        database: The database that holds them.
    """

    def __init__(self, database: Database) -> None:
        self._database = database

    def create(
        self, run_id: str, name: str, goal: Goal | None, selection: Selection, thresholds: dict[str, float]
    ) -> Pin:
        """Store a pin.

        Args:
            run_id: The run's id.
            name: A name that none of the run's pins has.
            goal: The goal that selected the point, if one did.
            selection: The point, on validation and on test.
            thresholds: The decision thresholds that were moved, by objective.

        Raises:
            NotFoundError: If there is no such run.
            ConflictError: If the name is taken, or the run has too many pins.
        """
        pin = Pin(id=new_id(), name=name, goal=goal, point=selection.point, test=selection.test, thresholds=thresholds)
        with self._database.write() as session:
            fetch(session, RunRow, run_id, lock=True)
            names = session.scalars(select(PinRow.name).where(PinRow.run_id == run_id)).all()
            if name in names:
                raise ConflictError(f"this run already has a pin with the name {name!r}: choose another")
            if len(names) >= limits.PINS:
                raise ConflictError(f"this run has {limits.PINS} pins, which is the limit: remove one")
            content = pin.model_dump(exclude={"id", "name"}) | {"format_version": FORMAT_VERSION}
            session.add(PinRow(id=pin.id, name=name, run_id=run_id, content=content))
        return pin

    def list_for_run(self, run_id: str) -> list[Pin]:
        """Return the pins of the run `run_id`, oldest first."""
        with self._database.read() as session:
            outcome = fetch(session, RunRow, run_id).read_outcome()
            rows = session.scalars(select(PinRow).where(PinRow.run_id == run_id).order_by(PinRow.created_at))
            return [Pin(id=row.id, name=row.name, **upgrade_pin(row.content, outcome)) for row in rows]

    def delete(self, run_id: str, pin_id: str) -> None:
        """Delete the pin `pin_id`. Raise NotFoundError unless the run `run_id` has it."""
        with self._database.write() as session:
            row = fetch(session, PinRow, pin_id)
            if row.run_id != run_id:
                raise NotFoundError("that pin belongs to another run")
            session.delete(row)
