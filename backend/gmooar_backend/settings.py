"""Settings, from `GMOOAR_*` environment variables. Whatever is left out lives in the home folder."""

from pathlib import Path
from typing import Self

from pydantic import Field, model_validator
from pydantic_settings import BaseSettings, SettingsConfigDict

from gmooar.schema.pretrained import USUAL_MODELS


class Settings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="GMOOAR_", env_ignore_empty=True)

    home: Path = Path("~/.gmooar")
    database_url: str = ""
    broker_url: str = ""
    storage_url: str = ""
    lease_seconds: float = Field(30, gt=0)
    """How long a worker may stay silent before its run goes to another."""
    checkpoint_seconds: float = Field(30, gt=0)
    max_queued: int = Field(2_000, ge=1)
    max_waiting: int = Field(200, ge=0)
    """How many heavy requests of each kind may wait for their turn."""
    token: str = Field("", pattern="^[!-~]*$", repr=False)
    """Printable ASCII with no space, so that it fits a header."""
    allowed_hosts: str = ""
    """Names and addresses by which the server is reached, beside loopback's, with commas between them."""
    models: str = ",".join(USUAL_MODELS)
    """The pretrained models that a request may name, with commas between them."""

    @property
    def offered_models(self) -> list[str]:
        return [name.strip() for name in self.models.split(",") if name.strip()]

    @property
    def is_personal(self) -> bool:
        """Whether nothing opens the server to other people, so that it should answer its own user alone."""
        return not self.token and not self.allowed_hosts

    @model_validator(mode="after")
    def _in_home(self) -> Self:
        self.home = self.home.expanduser().resolve()
        # SQLAlchemy reads % and ? in an address as its own.
        folder = self.home.as_posix().replace("%", "%25").replace("?", "%3F")
        self.database_url = self.database_url or f"sqlite:///{folder}/gmooar.db"
        self.broker_url = self.broker_url or f"sqla+sqlite:///{folder}/broker.db"
        self.storage_url = self.storage_url or str(self.home / "files")
        return self
