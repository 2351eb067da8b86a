from hypothesis import given
from hypothesis import strategies as st

from mexmi_lab.scoring.price import search
from mexmi_lab.scoring.results import Rung


@given(st.integers(1, 5000), st.integers(1, 5000))
def test_the_price_found_is_real_and_within_half_of_the_least(needed, budget):
    def rung_at(queries):
        assert queries <= budget
        return Rung(queries=queries, keys=1, seconds=0, fidelity=0.9 if queries >= needed else 0.5)

    whole = rung_at(budget)
    rungs = search(rung_at, whole, whole.fidelity, 0.8)
    found = next((rung.queries for rung in rungs if rung.fidelity >= 0.8), None)
    if needed > budget:
        assert (found, rungs) == (None, [whole])
    else:
        assert needed <= found <= max(1.5 * needed, needed + 25)
