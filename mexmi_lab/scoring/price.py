"""The search for the fewest queries that buy a copy of the target fidelity."""

from collections.abc import Callable

from mexmi_lab.scoring.results import Rung

FEWEST_QUERIES = 25
WITHIN_REACH = 0.01
"""A smaller copy can be luckier, so the search runs if any copy came this close."""


def search(rung_at: Callable[[int], Rung], whole: Rung, peak: float, target: float) -> list[Rung]:
    """Double the queries until a copy reaches the target, then try halfway back.

    `whole` is the attack's final copy, and `peak` the best fidelity of any round's.
    """
    if peak < target - WITHIN_REACH:
        return [whole]
    rungs, queries = [whole], FEWEST_QUERIES
    failed, reached = 0, whole if whole.fidelity >= target else None
    while queries < whole.queries:
        rungs.append(rung := rung_at(queries))
        if rung.fidelity >= target:
            reached = rung
            break
        failed, queries = queries, 2 * queries
    if reached and failed and reached.queries - failed >= FEWEST_QUERIES:
        rungs.append(rung_at((failed + reached.queries) // 2))
    return sorted(rungs, key=lambda rung: rung.queries)
