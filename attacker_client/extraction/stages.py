"""MExMI's three stages on trial: one that does not help on held-out paid answers stands down."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from attacker_client.client.oracle import Answered
from shared.config import StrictModel
from shared.learning.comparison import lead_of
from shared.learning.learner import Model

Stage = Literal["Pre-Filter", "Post-Filter", "boosting"]
Finding = Literal["gain", "untried", "passed", "no outsiders", "no scores"]

SOUND_SHARES = (0.05, 0.95)
"""A threshold that passes less or more of the rows than this filters nothing."""
FEWEST_ROWS = 30
HELD_OUT_SHARE = 0.25
_STANDARD_ERRORS: dict[Stage, float] = {"Pre-Filter": -2, "boosting": 2, "Post-Filter": 2}
"""The lead that a stage needs. Trials are noisy, so each has the doubt that its record earns."""


class StageNote(StrictModel):
    stage: Stage
    finding: Finding
    stood_down: bool
    figure: float | None = None
    """The agreement that it gained, or the share of rows that its threshold passed."""

    @property
    def action(self) -> str:
        name = self.stage if self.stage == "boosting" else f"the {self.stage}"
        return f"stood {name} down" if self.stood_down else f"kept {name}"

    @property
    def reason(self) -> str:
        figure = self.figure or 0
        return {
            "gain": f"it changed agreement on held-out answers by {100 * figure:+.1f} points",
            "untried": "there were too few answers to try it on",
            "passed": f"its threshold passed {figure:.0%} of the rows",
            "no outsiders": "the table's pool has no foreign rows to tell apart",
            "no scores": "labels alone do not show which answers it should be tried on",
        }[self.finding]


def unsound_threshold(
    stage: Stage, passed: NDArray[np.bool_], stands_down: bool
) -> StageNote | None:
    low, high = SOUND_SHARES
    if low <= (share := float(passed.mean())) <= high:
        return None
    return StageNote(stage=stage, finding="passed", stood_down=stands_down, figure=share)


@dataclass(frozen=True)
class Trial:
    """Two copies that differ only in the stage, and answers that neither was trained on."""

    stage: Stage
    with_it: Callable[[], Model]
    without_it: Callable[[], Model]
    held_out: Answered

    def run(self) -> StageNote:
        if len(self.held_out) < FEWEST_ROWS:
            return untried(self.stage)
        inputs = self.held_out.inputs
        with_it, without_it = (c().probabilities(inputs) for c in (self.with_it, self.without_it))
        gain, error = lead_of(with_it, without_it, self.held_out.answers)
        helps = gain > _STANDARD_ERRORS[self.stage] * error
        return StageNote(stage=self.stage, finding="gain", stood_down=not helps, figure=gain)


def untried(stage: Stage) -> StageNote:
    """It stands down, unless it has the benefit of the doubt."""
    return StageNote(stage=stage, finding="untried", stood_down=_STANDARD_ERRORS[stage] >= 0)
