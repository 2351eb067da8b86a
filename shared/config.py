"""Settings that are parsed once, frozen, and refuse what they do not know."""

import difflib
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, ValidationError, model_validator

from shared.errors import InputError


class StrictModel(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _refuse_misfits(cls, given: Any) -> Any:
        if isinstance(given, dict):
            for name, value in given.items():
                if name not in cls.model_fields:
                    close = difflib.get_close_matches(str(name), cls.model_fields, n=1)
                    hint = f" (did you mean '{close[0]}'?)" if close else ""
                    raise ValueError(f"unknown field {name!r:.80}{hint}")
                # Pydantic would read true as the number 1.
                if isinstance(value, bool) and cls.model_fields[name].annotation is not bool:
                    raise ValueError(f"'{name}' cannot be true or false")
        return given

    def replace(self, **changes: Any) -> Self:
        """Return a validated copy with some fields changed."""
        return parse(type(self), dict(iter(self)) | changes, "The settings")


def is_unset(value: object) -> bool:
    """For `exclude_if`, on fields that few records need."""
    return value is None


def expand_kind(given: Any) -> Any:
    """Let `"entropy"` stand for `{kind = "entropy"}` in a tagged union."""
    return {"kind": given} if isinstance(given, str) else given


def parse[Model: BaseModel](model: type[Model], given: Any, subject: str) -> Model:
    """Validate `given`, reporting all of its problems in one sentence about `subject`."""
    try:
        return model.model_validate(given)
    except ValidationError as error:
        problems = "; ".join(
            ": ".join(
                filter(None, [".".join(map(str, e["loc"])), e["msg"].removeprefix("Value error, ")])
            )
            for e in error.errors()
        )
        raise InputError(f"{subject} cannot be used: {problems}.") from None


def differences(before: Any, after: Any, name: str = "") -> list[str]:
    """Describe each field that differs between two dumped settings."""
    if isinstance(before, dict) and isinstance(after, dict):
        return [
            change
            for key in before | after
            for change in differences(before.get(key), after.get(key), f"{name}.{key}".lstrip("."))
        ]
    return [] if before == after else [f"{name} was {before} and is now {after}"]
