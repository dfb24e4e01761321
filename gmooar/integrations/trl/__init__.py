"""A slider over rewards, inside TRL. `pip install "gmooar[trl]"` installs what it needs."""

from gmooar.integrations.trl.trainer import GRPOTrainer

__all__ = ["GRPOTrainer"]
