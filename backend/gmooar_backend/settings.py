"""Settings, from `GMOOAR_*` environment variables."""

from pathlib import Path
from typing import Self

from pydantic import Field, model_validator
from pydantic_settings import BaseSettings, SettingsConfigDict

from gmooar.schema.pretrained import USUAL_MODELS


class Settings(BaseSettings):
    """The configuration of a server and its workers. Each field is read from `GMOOAR_` and its name in capitals.

    Attributes:
        home: The folder for the database, the broker and the files, wherever their addresses are left out.
        database_url: The SQLAlchemy address of the database.
        broker_url: The address of Celery's broker.
        storage_url: The folder or fsspec address of the file store.
        lease_seconds: How long a worker may stay silent before its run goes to another.
        checkpoint_seconds: The time between a run's checkpoints.
        max_queued: How many runs may be queued.
        max_waiting: How many expensive requests of each kind may wait.
        network_seconds: How long one pass of an exported network may take.
        network_memory_mib: How much memory the process of an exported network may take.
        token: The secret that callers must give: printable ASCII with no space, so that it fits a header.
        allowed_hosts: Comma-separated names and addresses by which the server is reached, beside loopback's.
        models: Comma-separated pretrained models that a request may name.
    """

    model_config = SettingsConfigDict(env_prefix="GMOOAR_", env_ignore_empty=True)

    home: Path = Path("~/.gmooar")
    database_url: str = ""
    broker_url: str = ""
    storage_url: str = ""
    lease_seconds: float = Field(30, gt=0)
    checkpoint_seconds: float = Field(30, gt=0)
    max_queued: int = Field(2_000, ge=1)
    max_waiting: int = Field(200, ge=0)
    network_seconds: float = Field(20, gt=0, le=3_600)
    network_memory_mib: int = Field(2_048, ge=256)
    token: str = Field("", pattern="^[!-~]*$", repr=False)
    allowed_hosts: str = ""
    models: str = ",".join(USUAL_MODELS)

    @property
    def offered_models(self) -> list[str]:
        """The names in `models`, as a list."""
        return [name.strip() for name in self.models.split(",") if name.strip()]

    @property
    def is_personal(self) -> bool:
        """Whether nothing opens the server to other people, so that it should answer its own user alone."""
        return not self.token and not self.allowed_hosts

    @model_validator(mode="after")
    def _fill_defaults_from_home(self) -> Self:
        self.home = self.home.expanduser().resolve()
        # % and ? have special meanings in an SQLAlchemy address.
        folder = self.home.as_posix().replace("%", "%25").replace("?", "%3F")
        self.database_url = self.database_url or f"sqlite:///{folder}/gmooar.db"
        self.broker_url = self.broker_url or f"sqla+sqlite:///{folder}/broker.db"
        self.storage_url = self.storage_url or str(self.home / "files")
        return self
