"""Removes files and deleted rows for good, even if the process that should have done so is killed.

A path is noted in the table `removals` for as long as it may hold files that no row points to: before they are
written, and in the transaction that deletes their row. Any server carries out the notes that fall due. Nothing is
removed merely because no row knows it, since a server that was given the wrong database would then empty the store.
"""

import logging
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress

from sqlalchemy import delete, func, select, update
from sqlalchemy.exc import SQLAlchemyError
from sqlalchemy.orm import Session

from gmooar_backend.store.database import Database, Now
from gmooar_backend.store.files import Files
from gmooar_backend.store.scrubbing import ScrubError, scrub
from gmooar_backend.store.tables import RemovalRow, RunRow, new_id

logger = logging.getLogger(__name__)

_HEAD_START_SECONDS = 2
"""How long a removal is left to the request that asked for it."""
_SECOND_PASS_SECONDS = 120
_RETRY_SECONDS = 15
_SILENT_WRITER_SECONDS = 30
_MOST_RUNS_SCRUBBED_AT_ONCE = 200


def note_removal(session: Session, paths: Sequence[str]) -> list[RemovalRow]:
    """Record that paths must be removed from the file store.

    Each is removed a second time later, in case a worker was still writing there and is killed before it tidies up.

    Args:
        session: The transaction that deletes the rows which point to the paths.
        paths: The files or folders to remove.

    Returns:
        The notes to pass to `finish_removal` once the transaction has committed.
    """
    first_pass = [RemovalRow(id=new_id(), path=path, due_at=Now() + _HEAD_START_SECONDS) for path in paths]
    second_pass = [RemovalRow(id=new_id(), path=path, due_at=Now() + _SECOND_PASS_SECONDS) for path in paths]
    session.add_all(first_pass + second_pass)
    return first_pass


def finish_removal(database: Database, files: Files, notes: Sequence[RemovalRow]) -> None:
    """Remove the noted files, and erase deleted rows from the database.

    Args:
        database: The database.
        files: The file store.
        notes: What `note_removal` returned.

    Raises:
        OSError: If the store fails. The notes then stay, and a server tries again.
    """
    for note in notes:
        if note.path is not None:
            files.remove(note.path)
    with suppress(ScrubError, SQLAlchemyError):  # the notes then stay too, and a server tries again
        with database.read() as session:
            runs = session.execute(select(func.count()).select_from(RunRow)).scalar_one()
        # A scrub copies every run's row. With many runs, one scrub in the background serves many deletes.
        if runs <= _MOST_RUNS_SCRUBBED_AT_ONCE:
            scrub(database)
            _drop_notes(database, [note.id for note in notes])


def finish_due_removals(database: Database, files: Files) -> None:
    """Carry out the overdue removals of `database` in `files`. Those that fail are logged, and fall due again."""
    is_due = RemovalRow.due_at <= Now()
    with database.read() as session:
        if session.scalar(select(RemovalRow.id).where(is_due).limit(1)) is None:
            return
    with database.write() as session:
        # From here on, a writer that was only slow can no longer keep its files.
        claim = update(RemovalRow).where(is_due).values(being_written=False, due_at=Now() + _RETRY_SECONDS)
        notes = session.execute(claim.returning(RemovalRow.id, RemovalRow.path)).all()
    removed = []
    for note_id, path in notes:
        try:
            if path is not None:
                files.remove(path)
            removed.append(note_id)
        except OSError as error:
            logger.warning("%s is not removed from the file store yet: %s", path, error)
    if not removed:
        return
    try:
        scrub(database)
    except ScrubError as error:
        logger.warning("Deleted rows are not erased from the database yet: %s", error)
    else:
        _drop_notes(database, removed)


def finish_all_removals(database: Database, files: Files) -> None:
    """Carry out every removal of `database` in `files` now, so that none can later take files that are restored."""
    with database.read() as session:
        notes = session.execute(select(RemovalRow.id, RemovalRow.path)).all()
    for _, path in notes:
        if path is not None:
            files.remove(path)
    _drop_notes(database, [note_id for note_id, _ in notes])


def _drop_notes(database: Database, ids: Sequence[str]) -> None:
    with database.write() as session:
        for note_id in ids:
            session.execute(delete(RemovalRow).where(RemovalRow.id == note_id))


@contextmanager
def remove_unless_kept(database: Database, files: Files, *paths: str) -> Iterator[Callable[[Session], None]]:
    """Guard a block that writes files: they are removed if the block raises, or if its process is killed.

    Args:
        database: The database.
        files: The file store.
        *paths: The files or folders that the block writes.

    Yields:
        `keep`, which the block must call in the transaction that makes a row point to the files. It raises OSError
        if this process was silent for so long that they have been removed.
    """
    due_at = Now() + _SILENT_WRITER_SECONDS
    finished = threading.Event()
    notes = [RemovalRow(id=new_id(), path=path, due_at=due_at, being_written=True) for path in paths]
    are_ours = (RemovalRow.id.in_([note.id for note in notes]), RemovalRow.being_written)
    with database.write() as session:
        session.add_all(notes)

    def postpone_while_writing() -> None:
        while not finished.wait(_SILENT_WRITER_SECONDS / 6):
            with suppress(SQLAlchemyError), database.write() as session:
                session.execute(update(RemovalRow).where(*are_ours).values(due_at=due_at))

    def keep(session: Session) -> None:
        withdrawn = session.scalars(delete(RemovalRow).where(*are_ours).returning(RemovalRow.id)).all()
        if len(withdrawn) < len(paths):
            raise OSError(f"{paths[0]} was given up, since this server was silent for too long while it wrote there")

    threading.Thread(target=postpone_while_writing, daemon=True).start()
    try:
        yield keep
    except Exception:
        with suppress(OSError):  # the notes stay, and a server tries again
            for path in paths:
                files.remove(path)
        raise
    finally:
        finished.set()
