"""The sessions of browsers that have signed in. They are in the database, so that one ends on every server at once."""

import hmac
import secrets

from sqlalchemy import delete, select

from gmooar_backend.store.database import Database, Now
from gmooar_backend.store.disk import making_room
from gmooar_backend.store.tables import SessionRow

SESSION_SECONDS = 14 * 86_400


class Sessions:
    """A browser holds a random secret, and the database only its digest under the server's token.

    So nobody signs in with what they read in the database, and a new token ends every session.
    """

    def __init__(self, database: Database, token: str) -> None:
        self._database = database
        self._token = token

    def _digest(self, secret: str) -> str:
        return hmac.new(self._token.encode(), secret.encode(errors="replace"), "sha256").hexdigest()

    def start(self) -> str:
        """Start a session, and return its secret. It works on a full disk, where someone must come in to delete."""
        secret = secrets.token_urlsafe(32)
        with making_room(self._database.file), self._database.write() as session:
            session.execute(delete(SessionRow).where(SessionRow.expires_at <= Now()))
            session.add(SessionRow(digest=self._digest(secret), expires_at=Now() + SESSION_SECONDS))
        return secret

    def is_open(self, secret: str) -> bool:
        query = select(SessionRow.digest).where(
            SessionRow.digest == self._digest(secret), SessionRow.expires_at > Now()
        )
        with self._database.read() as session:
            return session.scalar(query) is not None

    def end(self, secret: str) -> None:
        if not self.is_open(secret):  # anyone may ask, and must not make us write
            return
        with making_room(self._database.file), self._database.write() as session:
            session.execute(delete(SessionRow).where(SessionRow.digest == self._digest(secret)))
