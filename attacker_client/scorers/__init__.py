"""Membership scorers. A new one is a file here and a name in `Scorer`."""

from typing import Annotated

from pydantic import BeforeValidator

from attacker_client.scorers.base import Judge, Start, Verdicts
from attacker_client.scorers.unsupervised import Unsupervised
from shared.config import expand_kind

Scorer = Annotated[Unsupervised, BeforeValidator(expand_kind)]

__all__ = ["Judge", "Scorer", "Start", "Unsupervised", "Verdicts"]
