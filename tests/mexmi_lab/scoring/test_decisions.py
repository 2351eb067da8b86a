"""Choosing the best attacker, comparing rows, the gate, and comparing releases."""

import re
from statistics import fmean

import numpy as np
import pytest

from mexmi_lab.scenario.gate import Gate
from mexmi_lab.scoring.false_alarms import beside_honest_keys
from mexmi_lab.scoring.intervals import proportion
from mexmi_lab.scoring.regressions import compare
from mexmi_lab.scoring.results import HonestReplay, Missing
from mexmi_lab.scoring.row_flags import pack
from tests.support.made_up_results import ROWS, audit, condition, honest, results, run
from tests.support.processes import assert_one_sentence, mexmi


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def agreeing_on(rng, rows, **fields):
    agreement = np.arange(ROWS) < rows
    found = run(rng, 0.5, **fields)
    return found.replace(agreement=pack(agreement), fidelity=proportion(rows, ROWS))


def test_the_best_of_equal_attackers_is_not_flattered(rng):
    rows = [condition("a", [run(rng, 0.8, f"thief-{n}") for n in range(6)]) for _ in range(60)]
    luckiest = fmean(max(each.fidelity.value for each in row.runs) for row in rows)
    reported = fmean(results(row).decisions[0].fidelity.value for row in rows)
    assert abs(reported - 0.8) < 0.005 < luckiest - 0.8


def test_a_row_names_the_best_real_attacker_over_its_seeds(rng):
    figures = {"lucky": (900, 500), "steady": (700, 800), "told": (990, 990)}
    runs = [
        agreeing_on(rng, rows, attacker=name, seed=seed)
        for name, each in figures.items()
        for seed, rows in enumerate(each)
    ]
    runs[4:] = [each.replace(settings=each.settings | {"ideal": True}) for each in runs[4:]]
    (row,) = results(condition("a", runs)).decisions
    assert (row.attacker, row.seeds, row.fidelity.value) == ("steady", 2, 0.75)


def test_a_small_change_on_the_same_rows_is_seen(rng):
    before, after = (condition(n, [agreeing_on(rng, r)]) for n, r in (("a", 800), ("b", 785)))
    change = results(before, after).decisions[1].change
    assert (change.value, change.high < -0.005) == (pytest.approx(-0.015), True)


def test_another_victims_lost_accuracy_is_counted(rng):
    runs = [run(rng, 0.9, cost=honest(-0.01))]
    found = results(condition("a", runs), condition("b", runs, "private"))
    assert found.decisions[1].accuracy_change.value == pytest.approx(-0.05)


def only_check(row, **limits):
    (check,) = results(row, gate=Gate(**limits)).gate
    return check


@pytest.mark.parametrize(
    ("limit", "outcome"), [(0.83, "passed"), (0.81, "inconclusive"), (0.77, "failed")]
)
def test_a_check_passes_only_if_its_whole_interval_does(rng, limit, outcome):
    check = only_check(condition("a", [agreeing_on(rng, 800)]), max_fidelity=limit)
    assert (check.outcome, check.limit, check.found.value) == (outcome, limit, 0.8)


def test_the_rows_that_it_asks_for_do_settle_it(rng):
    finding = only_check(condition("a", [agreeing_on(rng, 800)]), max_fidelity=0.81).finding
    rows = ROWS + int(re.search(r"([\d,]+) more test rows", finding)[1].replace(",", ""))
    enough, too_few = (proportion(round(0.8 * n), n) for n in (rows, 2 * rows // 3))
    assert enough.high <= 0.81 < too_few.high


def test_seeds_that_differ_ask_for_more_seeds(rng):
    runs = [agreeing_on(rng, rows, seed=seed) for seed, rows in enumerate((700, 760, 820))]
    assert re.search(
        r"\d more seeds would", only_check(condition("a", runs), max_fidelity=0.85).finding
    )


def test_a_better_copy_from_an_earlier_round_fails_the_gate(rng):
    thief = run(rng, 0.8)
    lucky = thief.replace(curve=[thief.curve[0].replace(fidelity=0.999)])
    assert only_check(condition("a", [lucky]), max_fidelity=0.99).outcome == "failed"


@pytest.mark.parametrize(("references", "outcome"), [(4, "passed"), (2, "inconclusive")])
def test_a_weak_audit_cannot_pass(rng, references, outcome):
    row = condition("a", [run(rng, 0.8)], audit=audit(references=references))
    assert only_check(row, max_member_tpr=0.05).outcome == outcome


@pytest.mark.parametrize(
    ("flagged", "outcome"), [(0, "passed"), (2, "inconclusive"), (9, "failed")]
)
def test_a_limit_of_one_false_alarm_in_a_hundred_can_be_met(rng, flagged, outcome):
    row = condition("a", [run(rng, 0.8)], flagged=flagged)
    assert only_check(row, max_false_alarms=0.01).outcome == outcome


def test_honest_keys_hide_a_small_group_and_are_caught_with_a_large_one(rng):
    replay = HonestReplay(is_flagged=[False] * 399 + [True], key_odds=[-9] * 390 + [1.5] * 10)
    small, large = (run(rng, 0.8).replace(key_odds=[2] * keys) for keys in (6, 100))
    nobody = HonestReplay(is_flagged=[False], key_odds=[0])
    assert beside_honest_keys([small], nobody)[0][0].flagged_as_group
    (hidden,), quiet = beside_honest_keys([small], replay)
    (seen,), loud = beside_honest_keys([large], replay)
    assert (hidden.flagged_as_group, quiet.caught) == (False, 0)
    assert (seen.flagged_as_group, loud.flagged, loud.caught) == (True, 1, 9)
    assert (
        results(condition("a", [seen], false_alarms=loud)).decisions[0].false_alarms.value == 0.025
    )


def release(rng, fidelity=0.8, auc=0.55, **fields):
    return results(condition("a", [run(rng, fidelity)], **{"audit": audit(auc)} | fields))


def test_luck_is_seldom_called_a_regression(rng):
    assert sum(compare(release(rng), release(rng)).exit_code for _ in range(100)) <= 3


@pytest.mark.parametrize(
    ("change", "exit_code", "words"),
    [
        ({"fidelity": 0.7}, 0, "better"),
        ({"fidelity": 0.97}, 1, "REGRESSION: fidelity under a, queries_to_target under a."),
        ({"auc": 0.7}, 1, "member_auc under a"),
        ({"flagged": 60}, 1, "false_alarms under a"),
        ({"audit": None}, 2, "the new results do not measure it"),
        ({"audit": audit(references=0)}, 2, "the new audit is unsound"),
        ({"missing": [Missing(cell="x", reason="It broke.")]}, 2, "cells failed"),
    ],
)
def test_compare_says_what_changed(rng, tmp_path, change, exit_code, words):
    release(rng).write(tmp_path / "old")
    release(rng, **change).write(tmp_path / "new")
    done = mexmi("compare", tmp_path / "old", tmp_path / "new/results.json", check=False)
    assert (done.returncode, words in done.stdout) == (exit_code, True), done.stdout


def test_results_with_nothing_in_common_are_refused(rng, tmp_path):
    release(rng).write(tmp_path / "old")
    results(condition("b", [run(rng, 0.8)])).write(tmp_path / "new")
    done = mexmi("compare", tmp_path / "old", tmp_path / "new", check=False)
    assert_one_sentence(done, 2, "no defence of the same name")
