"""Limits: those that decide the exit code, and those on what is recommended."""

from collections.abc import Sequence
from typing import Annotated

from pydantic import Field, NonNegativeFloat, PositiveInt

from shared.config import StrictModel
from shared.errors import InputError

Fraction = Annotated[float, Field(ge=0, le=1)] | None


class Accept(StrictModel):
    """The most that a recommended defence may cost honest users."""

    accuracy_loss: float = Field(0.03, ge=0, le=1)
    false_alarms: float = Field(0.01, ge=0, le=1)
    distortion: float = Field(2, ge=0, le=2)
    latency_ms: NonNegativeFloat = 100
    """Added to a single query's."""


class Gate(StrictModel):
    defence: str | None = None
    """The one to be released. Left out, every defence must pass."""
    max_fidelity: Fraction = None
    max_member_auc: Fraction = None
    max_member_tpr: Fraction = None
    max_accuracy_loss: Fraction = None
    max_false_alarms: Fraction = None
    max_queries_to_alarm: PositiveInt | None = None

    def check(self, defences: Sequence[str], audited: bool) -> None:
        if self.defence not in (None, *defences):
            raise InputError(f"gate.defence must be one of {', '.join(defences)}.")
        if not self.model_dump(exclude_none=True, exclude={"defence"}):
            raise InputError("[gate] sets no threshold, so it could never fail.")
        if not audited and (self.max_member_auc, self.max_member_tpr) != (None, None):
            raise InputError("A gate on membership needs an [audit] table.")
