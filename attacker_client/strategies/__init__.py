"""Query strategies. A new one is a file here and a name in `Strategy`."""

from typing import Annotated

from pydantic import SerializeAsAny

from attacker_client.strategies.base import BaseStrategy, Knowledge, Selector
from attacker_client.strategies.coverage import Coverage
from attacker_client.strategies.deepfool import DeepFool
from attacker_client.strategies.k_center import KCenter
from attacker_client.strategies.random import Random
from attacker_client.strategies.synthetic import JbDA, TRnd
from attacker_client.strategies.uncertainty import Entropy, Margin
from shared.choices import one_of

Strategy = Annotated[
    SerializeAsAny[BaseStrategy],
    one_of(
        BaseStrategy,
        "mexmi_lab.selectors",
        Random,
        Coverage,
        Entropy,
        Margin,
        KCenter,
        DeepFool,
        JbDA,
        TRnd,
    ),
]

__all__ = ["Entropy", "Knowledge", "Selector", "Strategy"]
