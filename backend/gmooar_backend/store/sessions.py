"""The sessions of browsers that have signed in. They are in the database, so that one ends on every server at once."""

import hmac
import secrets

from sqlalchemy import delete, select

from gmooar_backend.store.database import Database, Now
from gmooar_backend.store.disk import use_disk_reserve
from gmooar_backend.store.tables import SessionRow

SESSION_SECONDS = 14 * 86_400


class Sessions:
    """Sign-in sessions.

    A browser holds a random secret, and the database only its HMAC under the server's token. So nobody can sign in
    with what they read in the database, and a new token ends every session.

    Args:
        database: The database that holds them.
        token: The server's token.
    """

    def __init__(self, database: Database, token: str) -> None:
        self._database = database
        self._token = token

    def _digest(self, secret: str) -> str:
        return hmac.new(self._token.encode(), secret.encode(errors="replace"), "sha256").hexdigest()

    def start(self) -> str:
        """Start a session, and return its secret. This works on a full disk, so that someone can sign in to delete."""
        secret = secrets.token_urlsafe(32)
        with use_disk_reserve(self._database.file), self._database.write() as session:
            session.execute(delete(SessionRow).where(SessionRow.expires_at <= Now()))
            session.add(SessionRow(digest=self._digest(secret), expires_at=Now() + SESSION_SECONDS))
        return secret

    def is_open(self, secret: str) -> bool:
        """Return whether `secret` belongs to a session that has neither ended nor expired."""
        query = select(SessionRow.digest).where(
            SessionRow.digest == self._digest(secret), SessionRow.expires_at > Now()
        )
        with self._database.read() as session:
            return session.scalar(query) is not None

    def end(self, secret: str) -> None:
        """End the session of `secret`, if it is open."""
        if not self.is_open(secret):  # anyone can ask to sign out, which must not cause a write
            return
        with use_disk_reserve(self._database.file), self._database.write() as session:
            session.execute(delete(SessionRow).where(SessionRow.digest == self._digest(secret)))
