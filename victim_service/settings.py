"""Everything that decides how one server process behaves."""

from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field, IPvAnyNetwork, PositiveInt, StringConstraints, field_validator

from shared.config import StrictModel
from victim_service.detectors import Confidence, DetectorSettings, Prada, Unfamiliar
from victim_service.ledger.database import Database
from victim_service.ledger.served import left_by_server
from victim_service.policy import AnswerPolicy

Enforcement = Literal["alert", "degrade", "block"]

UNJUDGED_ROWS = 16
"""Under enforcement, a larger request is judged before it is answered."""

_LAST_SERVED = "last_served"


class Limits(StrictModel):
    max_body_mb: PositiveInt = 16
    max_rows: PositiveInt = 1024
    max_queue: PositiveInt = 512
    """Requests that one key may have waiting. All keys together may have four times as many."""
    max_seconds: PositiveInt = 120
    """From a request's start to its answer."""
    detector_memory_mb: PositiveInt = 1024


class Detection(StrictModel):
    detectors: tuple[DetectorSettings, ...] = (Prada(), Confidence(), Unfamiliar())
    enforcement: Enforcement = "alert"

    @field_validator("detectors")
    @classmethod
    def _each_once(cls, detectors: tuple[DetectorSettings, ...]) -> tuple[DetectorSettings, ...]:
        if len({detector.kind for detector in detectors}) < len(detectors):
            raise ValueError("each kind can be named only once")
        return detectors

    def calibrated(self, victim: Path) -> Detection:
        """Detectors that the victim's folder cannot calibrate are left out."""
        detectors = (detector.calibrated(victim) for detector in self.detectors)
        return self.replace(detectors=tuple(filter(None, detectors)))


class Gateway(StrictModel):
    upstream: str | None = Field(None, repr=False)
    """Left out: the URL that the victim was prepared from."""
    upstream_seconds: PositiveInt = 30
    pass_through: tuple[Annotated[str, StringConstraints(pattern=r"^/[^?#\s]*$")], ...] = ()
    """Paths that are forwarded as they are."""
    watch_only: bool = False


class Clients(StrictModel):
    """Tells clients apart by a header that the owner's own gateway sets."""

    header: Annotated[str, StringConstraints(pattern=r"^[A-Za-z0-9_-]+$", to_lower=True)]
    trusted: tuple[IPvAnyNetwork, ...] = Field(min_length=1)


class ServiceSettings(StrictModel):
    victim: Path
    database: str = Field(repr=False)
    publish: tuple[str, ...] = ()
    """The columns of a table whose categories, or centre and scale, anyone may know."""
    policy: AnswerPolicy = AnswerPolicy()
    detection: Detection = Detection()
    limits: Limits = Limits()
    threads: PositiveInt = 1
    gateway: Gateway | None = None
    clients: Clients | None = None
    mark_secrets: Path | None = None


class LastServed(StrictModel):
    """The latest server's settings, kept in its ledger for offline tools."""

    policy: AnswerPolicy
    detection: Detection

    @classmethod
    def of(cls, database: Database) -> LastServed:
        return cls.model_validate_json(left_by_server(database, _LAST_SERVED))

    def store(self, database: Database, overwrite: bool = True) -> None:
        database.set_fact(_LAST_SERVED, self.model_dump_json(), overwrite)
