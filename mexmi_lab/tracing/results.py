"""`trace.json`. It holds no input and no secret."""

import datetime
from typing import ClassVar, Literal

from shared.config import StrictModel
from shared.files import Record

Finding = Literal["named", "in the group", "not named", "too few queries"]


class SuspectsAnswer(StrictModel):
    query: int
    scores: list[float]
    """For the victim's best classes on that query of the key's, in the victim's order."""


class KeyTrace(StrictModel):
    id: int
    name: str
    finding: Finding
    marked: int
    """Its distinct queries that carry a mark which this suspect could show."""
    tested: int
    log10_chance: float
    """A bound on the chance that any innocent key would look this guilty."""
    answers: list[SuspectsAnswer] = []  # noqa: RUF012
    """For an accused key, so that the finding can be checked."""


class Trace(Record):
    filename: ClassVar[str] = "trace.json"
    describes: ClassVar[str] = "a trace"
    public: ClassVar[bool] = True

    date: datetime.date
    suspect: str
    false_accusation_rate: float
    commitments: list[str]
    among: int
    """How many keys the bound allows for."""
    named_keys: list[str]
    group: list[str]
    """Keys whose answers were used together. Not each one of them need have been."""
    group_log10_chance: float
    gave_scores: bool
    asked: int
    unanswered: int
    keys: list[KeyTrace]
    """The most suspect first."""
