"""How thorough an audit is."""

from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt

from shared.config import StrictModel, is_unset
from shared.learning.recipes import Recipe
from shared.learning.specs import VictimKind


class AuditSettings(StrictModel):
    references: int | None = Field(None, ge=0, le=256, multiple_of=2)
    """Left out: as many as `minutes` allow."""
    views: PositiveInt | None = None
    """Left out: two of each image, and one of any other input."""
    candidates: PositiveInt | None = None
    """Members and non-members together. Left out: as many as there are, in equal numbers."""
    budget: PositiveInt | None = None
    """The most queries to spend, which can mean fewer candidates."""
    seed: NonNegativeInt = 0
    minutes: PositiveFloat = 2
    """For training the references. The search for their learner gets as long again."""
    learner: VictimKind | None = Field(None, exclude_if=is_unset)
    recipe: Recipe | None = Field(None, exclude_if=is_unset)
    encoders: tuple[str, ...] | None = Field(None, exclude_if=is_unset)
    """Those that the search tries heads on. Left out: an attacker's."""
    by: tuple[str, ...] = ()
    """Columns of the data whose groups are reported apart."""

    def views_of(self, kind: str) -> int:
        return self.views or (2 if kind == "image" else 1)

    @property
    def questions(self) -> AuditQuestions:
        asked = self.model_dump(include={"views", "candidates", "budget", "seed"})
        return AuditQuestions(**asked | {"views": self.views or 1})


class AuditQuestions(StrictModel):
    """Names the folder of an audit's answers. With other fields, a URL would be paid again."""

    references: int = 0
    views: int
    candidates: int | None
    budget: int | None
    seed: int
