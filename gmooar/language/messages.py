"""What a language model is asked to write, and what it wrote."""

from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, Field, StringConstraints, field_validator

from gmooar import limits
from gmooar.schema.base import Seed, Spec, invalid

_Text = Annotated[str, StringConstraints(max_length=limits.PROMPT_LENGTH)]


class Message(Spec):
    """One message of a chat."""

    role: Literal["system", "user", "assistant"]
    content: _Text


class Request(Spec):
    """A prompt, and how to sample the text that follows it."""

    prompt: _Text | Annotated[list[Message], Field(min_length=1, max_length=limits.TOKENS)] = Field(
        "", description="Text, or a chat's messages."
    )
    max_tokens: int = Field(100, ge=1, le=limits.GENERATED_TOKENS, description="The most that it writes.")
    temperature: float = Field(0.8, ge=0, le=5, description="With 0, it takes the likeliest token each time.")
    seed: Seed = Field(0, description="Under one seed, two preferences write the same until they disagree.")

    @classmethod
    def from_options(cls, **fields: Any) -> Self:
        """Build a request from `fields`, among which None stands for the field's default."""
        return cls.model_validate({name: value for name, value in fields.items() if value is not None})

    @field_validator("prompt")
    @classmethod
    def _require_short_chat(cls, prompt: str | list[Message]) -> str | list[Message]:
        if isinstance(prompt, list) and sum(len(message.content) for message in prompt) > limits.PROMPT_LENGTH:
            raise invalid(f"the messages have over {limits.PROMPT_LENGTH:,} characters, which is the limit")
        return prompt


class Written(BaseModel):
    """Generated text, or one piece of it in a stream."""

    text: str = Field(description="What follows the prompt or, in a stream, the next piece of that.")
    ended: Literal["finished", "at the limit"] | None = Field(description="Null for all but a stream's last piece.")
