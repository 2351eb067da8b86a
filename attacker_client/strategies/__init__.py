"""Query strategies. A new one is a file here and a name in `Strategy`."""

from typing import Annotated

from pydantic import BeforeValidator, Field

from attacker_client.strategies.base import Knowledge
from attacker_client.strategies.deepfool import DeepFool
from attacker_client.strategies.k_center import KCenter
from attacker_client.strategies.random import Random
from attacker_client.strategies.synthetic import JbDA, TRnd
from attacker_client.strategies.uncertainty import Entropy, Margin
from shared.config import expand_kind

Strategy = Annotated[
    Random | Entropy | Margin | KCenter | DeepFool | JbDA | TRnd,
    Field(discriminator="kind"),
    BeforeValidator(expand_kind),
]

__all__ = ["Entropy", "Knowledge", "Strategy"]
