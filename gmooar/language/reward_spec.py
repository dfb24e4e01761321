"""The spec of a language model that a user's script tuned for several rewards."""

from typing import ClassVar, Literal

from pydantic import Field, field_validator

from gmooar import limits
from gmooar.schema.base import Name, ProblemSpec, Spec, require_unique_names
from gmooar.schema.description import Description, Metric, ObjectiveDescription
from gmooar.schema.pretrained import ModelName


class RewardObjective(Spec):
    """A reward, which is maximised, or the KL divergence from the base model, which is minimised."""

    name: Name
    type: Literal["reward", "kl"] = "reward"

    @property
    def sign(self) -> int:
        """The factor that turns the objective's own value into one for which lower is better, and back."""
        return -1 if self.type == "reward" else 1

    def describe(self) -> ObjectiveDescription:
        """Describe the objective. It is quoted and plotted in its own units and sign."""
        if self.type == "kl":
            explanation = "Of the next token's distribution from the base model's, in nats, on the model's own text."
            own = loss = Metric(key=self.name, label="KL divergence", explanation=explanation)
            goal = "The base model"
        else:
            own = Metric(key=self.name, label=self.name, better="higher", explanation="The mean over completions.")
            loss = Metric(key=f"{self.name}.negated", label=f"{self.name}, negated")
            goal = f"Highest {self.name}"
        return ObjectiveDescription(name=self.name, type=self.type, goal=goal, loss=loss, plotted=own, headline=own)


class RewardsSpec(ProblemSpec):
    """A language model that was tuned by reinforcement learning. The rewards' code stays in the user's script."""

    implementation: ClassVar[str] = "gmooar.language.reward_problem:RewardProblem"
    model_class: ClassVar[str | None] = "gmooar.language.reward_model:RewardTunedModel"
    title: ClassVar[str] = "A language model with rewards"
    kind: Literal["rewards"] = "rewards"
    model: ModelName
    objectives: list[RewardObjective] = Field(min_length=2, max_length=limits.OBJECTIVES)

    @field_validator("objectives")
    @classmethod
    def _require_unique_keys(cls, objectives: list[RewardObjective]) -> list[RewardObjective]:
        require_unique_names(key for each in objectives for key in {each.name, each.describe().loss.key})
        return objectives

    def describe(self) -> Description:
        """Describe the objectives, under a title that is made of their names."""
        title = " against ".join(objective.name for objective in self.objectives)[: limits.NAME_LENGTH]
        objectives = [objective.describe() for objective in self.objectives]
        return Description(title=title, objectives=objectives, inputs="prompts", own_loop=True)

    def list_pretrained_models(self) -> list[str]:
        """List the base model."""
        return [self.model]
