"""Disjoint, seeded splits of a data set."""

from dataclasses import dataclass

import numpy as np

from mexmi_lab.scenario.setup import Setup
from shared.datasets import Dataset
from shared.errors import InputError
from shared.protocols.answers import Indices
from shared.randomness import stream


@dataclass(frozen=True)
class Parts:
    test: Indices
    victim: Indices
    non_members: Indices
    calibration: Indices
    honest: Indices
    on_both_sides: int
    """Inputs listed both as trained on and as unseen, which are in no part."""


def split(dataset: Dataset, setup: Setup) -> Parts:
    """No input is in two parts, even if the data set repeats it, and no group is divided."""
    groups = _groups(dataset, setup)
    names = dataset.fingerprints
    known = np.zeros(len(names), bool) if dataset.trained_on is None else dataset.trained_on
    both = np.intersect1d(names[known], names[~known])
    # Among equal inputs, the one in the test split is kept.
    order = np.argsort(~dataset.is_test, kind="stable")
    distinct = np.sort(order[np.unique(names[order], return_index=True)[1]])
    distinct = distinct[~np.isin(names[distinct], both)]
    trained_on, distinct = distinct[known[distinct]], distinct[~known[distinct]]
    test = distinct[dataset.is_test[distinct]]
    rest = distinct[~np.isin(groups[distinct], groups[test])]

    rng = stream(setup.seed, "split")
    rest = rest[np.argsort(rng.permutation(groups.max() + 1)[groups[rest]], kind="stable")]

    def take(count: int, field: str) -> Indices:
        nonlocal rest
        if count > len(rest):
            raise InputError(
                f"{field} asks for {count} rows, but only {len(rest)} distinct rows of "
                f"{setup.data.source} are left for it."
            )
        taken, rest = rest[:count], rest[count:]
        rest = rest[~np.isin(groups[rest], groups[taken[-1:]])]
        return rng.permutation(taken)

    if len(test):
        wanted = setup.splits.test or len(test)
        if wanted > len(test):
            raise InputError(f"splits.test asks for {wanted} rows; the test split has {len(test)}.")
        test = np.sort(rng.permutation(test)[:wanted])
    elif setup.splits.test:
        test = take(setup.splits.test, "splits.test")
    else:
        raise InputError(f"{setup.data.source} has no test split of its own; set splits.test.")
    victim = (
        rng.permutation(trained_on)
        if setup.splits.victim is None
        else take(setup.splits.victim, "splits.victim")[: setup.victim.rows]
    )
    if setup.pool.members > len(victim):
        raise InputError(
            f"pool.members asks for {setup.pool.members} rows; the model saw {len(victim)}."
        )
    return Parts(
        test=test,
        victim=victim,
        non_members=take(setup.pool.non_members, "pool.non_members"),
        calibration=take(setup.splits.calibration, "splits.calibration"),
        honest=rng.permutation(rest),
        on_both_sides=len(both),
    )


def _groups(dataset: Dataset, setup: Setup) -> Indices:
    """A number for each row's group. A row whose name does not match is a group of its own."""
    if setup.data.group_by is None or dataset.names is None:
        return np.arange(len(dataset.labels))
    numbers: dict[str | int, int] = {}
    matches = (setup.data.group_by.search(name) for name in dataset.names)
    keys = (match[0] if match else row for row, match in enumerate(matches))
    return np.array([numbers.setdefault(key, len(numbers)) for key in keys])
