"""The trained model of a language model that was tuned for several rewards."""

from gmooar.language.model import TunedLanguageModel
from gmooar.language.selection import LanguageSelector
from gmooar.runtime.caching import shared_property


class RewardTunedModel(TunedLanguageModel):
    """A language model whose adapters follow a preference over rewards.

    It generates and saves an adapter at any preference. It holds no reward's code, so it selects among the preferences
    that `to_model` scored, and `evaluate` returns the nearest of them.
    """

    @property
    def has_data(self) -> bool:
        """Whether it can run: nothing that it does needs rows."""
        return self.can_run

    @shared_property
    def _selector(self) -> LanguageSelector:
        return LanguageSelector(self.summary, conditioned=None, continuous=True, has_data=False)
