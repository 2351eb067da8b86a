"""The best attacker against a defence, chosen and measured on different test rows."""

from dataclasses import dataclass
from statistics import fmean
from typing import Self

import numpy as np
from numpy.typing import NDArray

from mexmi_lab.scoring.intervals import Interval, mean_of, over_seeds, proportion, total
from mexmi_lab.scoring.results import Condition, RunResult
from mexmi_lab.scoring.row_flags import unpack


def contenders(condition: Condition) -> list[list[RunResult]]:
    """Each attacker's runs, best first. One that was told the members is no real attacker."""
    groups = list(condition.by_attacker().values())
    real = [runs for runs in groups if not runs[0].settings["ideal"]] or groups
    return sorted(real, key=lambda runs: -fmean(run.fidelity.value for run in runs))


@dataclass(frozen=True)
class Copy:
    fidelity: Interval
    agreement: NDArray[np.float64] | None = None


@dataclass(frozen=True)
class BestCopy:
    runs: list[RunResult]
    by_seed: dict[int, Copy]
    test_digest: str | None
    tied_with: str | None = None

    @classmethod
    def of(cls, condition: Condition) -> Self:
        """Each half of the rows measures the attacker that did best on the other."""
        groups, rows = contenders(condition), condition.prepared.test_rows
        flags = [
            np.array([unpack(run.agreement, rows) for run in runs if run.agreement])
            for runs in groups
        ]
        if rows < 2 or not all(map(len, flags)):
            return cls(groups[0], {run.seed: Copy(run.fidelity) for run in groups[0]}, None)
        is_even = np.arange(rows) % 2 == 0
        for_odd, for_even = (
            int(np.argmax([each[:, half].mean() for each in flags])) for half in (is_even, ~is_even)
        )
        named, other = sorted([for_odd, for_even])
        by_seed = {}
        for run, even, odd in zip(groups[named], flags[for_even], flags[for_odd], strict=False):
            agreement = np.where(is_even, even, odd)
            by_seed[run.seed] = Copy(proportion(int(agreement.sum()), rows), agreement)
        tied_with = groups[other][0].attacker if other != named else None
        return cls(groups[named], by_seed, condition.test_digest, tied_with)

    @property
    def fidelity(self) -> Interval:
        return over_seeds([copy.fidelity for copy in self.by_seed.values()]).within(0, 1)

    def change_from(self, earlier: Self) -> Interval:
        """Seed by seed and row by row, as far as the two have those in common."""
        changes, same_rows = [], self.test_digest and self.test_digest == earlier.test_digest
        for seed in sorted(self.by_seed.keys() & earlier.by_seed.keys()):
            new, old = self.by_seed[seed], earlier.by_seed[seed]
            if same_rows and new.agreement is not None and old.agreement is not None:
                changes.append(mean_of(new.agreement - old.agreement))
            else:
                changes.append(total(new.fidelity, old.fidelity.negated))
        return over_seeds(changes or [total(self.fidelity, earlier.fidelity.negated)]).within(-1, 1)
