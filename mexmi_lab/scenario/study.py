"""A study of classical models, which a scenario file may hold in place of a scenario."""

from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, Field, PositiveInt, model_validator

from shared.config import StrictModel, expand_kind
from shared.learning.classical import AnyClassical
from victim_service.policy import AnswerPolicy


class Study(StrictModel):
    format: Literal[1] = 1
    study: Literal["classical"]
    name: str
    sources: list[str] = Field(min_length=1)
    models: list[
        Annotated[AnyClassical, Field(discriminator="kind"), BeforeValidator(expand_kind)]
    ] = Field(min_length=1)
    shares: list[Annotated[float, Field(gt=0, le=1)]] = Field(min_length=1)
    runs: PositiveInt = 10
    max_svm_rows: PositiveInt = 5000
    """Of the whole data set, before a share is taken."""
    max_candidates: PositiveInt = 2000
    api: AnswerPolicy = AnswerPolicy()

    @model_validator(mode="after")
    def _each_kind_once(self) -> Self:
        if len({model.kind for model in self.models}) < len(self.models):
            raise ValueError("results name a model by its kind, so each can be listed only once")
        return self
