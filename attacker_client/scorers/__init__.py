"""Membership scorers. A new one is a file here and a name in `Scorer`."""

from typing import Annotated

from pydantic import BeforeValidator, Field

from attacker_client.scorers.base import FittedScorer, MembershipVerdicts, ScorerContext
from attacker_client.scorers.shadow import Shadow
from attacker_client.scorers.unsupervised import Unsupervised
from shared.config import expand_kind

Scorer = Annotated[Unsupervised | Shadow, Field(discriminator="kind"), BeforeValidator(expand_kind)]

__all__ = ["FittedScorer", "MembershipVerdicts", "Scorer", "ScorerContext", "Unsupervised"]
