"""How thorough an audit is."""

from pydantic import Field, NonNegativeInt, PositiveInt

from shared.config import StrictModel


class AuditSettings(StrictModel):
    references: int = Field(4, ge=0, le=256, multiple_of=2)
    views: PositiveInt = 1
    candidates: PositiveInt | None = None
    """Members and non-members together. Left out: as many as there are, in equal numbers."""
    budget: PositiveInt | None = None
    """The most queries to spend, which can mean fewer candidates."""
    seed: NonNegativeInt = 0

    @property
    def pairs(self) -> range:
        return range(self.seed * 128, self.seed * 128 + self.references // 2)
