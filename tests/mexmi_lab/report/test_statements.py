"""No sentence may be false, whatever the results."""

import csv
import io
import json
import re
from xml.etree import ElementTree

import numpy as np
import pytest

from mexmi_lab.report import cards, defences, exports, figures, notes, series, summary
from mexmi_lab.scoring.effects import Recommendation
from mexmi_lab.scoring.results import Missing
from tests.support import made_up_results as made_up


@pytest.fixture(scope="module")
def many():
    return [made_up.generated(seed) for seed in range(80)]


def each_row(many):
    for results in many:
        sentences = {re.match("'(.*?)'", each)[1]: each for each in defences.sentences(results)}
        tables = zip(summary.theft(results).rows, results.rows(), strict=True)
        for cells, (condition, row) in tables:
            yield results, condition, row, sentences.get(condition.name), cells


def cases(found):
    """A property that no case meets would test nothing."""
    found = list(found)
    assert len(found) >= 3
    return found


def test_an_incomplete_row_is_marked_everywhere_and_supports_nothing(many):
    for results, condition, row, sentence, _ in cases(c for c in each_row(many) if c[1].missing):
        name = condition.name
        for table in (summary.theft(results), summary.cost(results), summary.controls(results)):
            assert name not in [cells[0] for cells in table.rows]
        assert not {name} & {*series.best_runs(results), *series.audited(results)}
        assert sentence is None or "cannot be judged" in sentence
        assert f"Use '{name}'" not in " ".join(defences.recommendation(results))
        assert {c.outcome for c in results.gate if c.arena == name} == {"failed"}
        assert not any(r.change for r in results.decisions if name in (r.arena, r.baseline))
        lines = csv.DictReader(io.StringIO(summary.as_csv(results)))
        assert {r["incomplete"] for r in lines if r["defence"] == name} == (
            {"True"} if row else set()
        )
    for results in cases(each for each in many if each.arenas[0].missing):
        assert {card.severity for card in cards.cards(results)} == {"unknown"}
        assert defences.commands(results) == []


def test_a_defence_is_compared_with_its_own_victims_first_row(many):
    for _, condition, row, sentence, _ in cases(c for c in each_row(many) if c[2] and c[3]):
        expected = "victim/a" if condition.name == "private/a" else f"{condition.victim}/a"
        assert row.baseline == expected
        assert "cannot be judged" in sentence or f"beside '{expected}'" in sentence


def test_every_sentence_covers_theft_leak_and_honest_cost_truly(many):
    judged = cases(c for c in each_row(many) if c[3] and "cannot be judged" not in c[3])
    for results, condition, row, sentence, _ in judged:
        (before,) = (each for each in results.decisions if each.arena == row.baseline)
        assert re.search("best copy.*leak.*Honest users", sentence)
        assert ("fidelity falls" in sentence) == (row.change.high < 0)
        assert ("wait 1,000 ms" in sentence) == (row.latency_ms.value > before.latency_ms.value)
        if row.accuracy_change.value < before.accuracy_change.value - 0.03:
            assert "points of accuracy" in sentence
        if condition.is_watched:
            assert f"{figures.inline(row.false_alarms)} of them are flagged" in sentence
        if "The leak falls" in sentence:
            assert row.member_auc.value < before.member_auc.value
            assert not condition.audit.failed_controls
        if row.reached:
            assert f"({row.reached.attacker}" in sentence


def test_an_alarm_says_in_how_many_seeds_it_came_and_whether_anything_watched(many):
    rows = [c for c in each_row(many) if c[2]]
    for _, _, row, _, cells in cases(c for c in rows if 0 < c[2].alarmed_seeds < c[2].seeds):
        assert f"in {row.alarmed_seeds} of {row.seeds} seeds" in cells[7]
    assert {c[4][7] for c in cases(c for c in rows if not c[1].is_watched)} == {"not watched"}
    for results in many:
        for name, seeds in re.findall(r"(\w+) was flagged( in)? ", cards.cards(results)[2].detail):
            runs = results.arenas[0].by_attacker()[name]
            assert bool(seeds) != all(run.first_alarm for run in runs)


def test_a_low_severity_needs_a_strong_attacker_or_a_sound_audit(many):
    verdicts = [(each.arenas[0], *cards.cards(each)) for each in many]
    for first, *_ in cases(v for v in verdicts if v[1].severity == "low"):
        assert all(run.settings["distil"] and run.peak_fidelity < 0.6 for run in first.runs)
    for first, *_ in cases(v for v in verdicts if v[2].severity == "low"):
        assert (first.audit.is_weak, first.audit.failed_controls) == (False, [])
        assert first.audit.targets[0].findings.held_out.auc.value == 0.5
    for first, copying, _, detection in verdicts:
        reached = any(run.peak_fidelity >= made_up.TARGET for run in first.runs)
        assert first.missing or (copying.severity == "high") == reached
        assert detection.severity != "low" or all(run.first_alarm for run in first.runs)


def test_what_is_recommended_helps_and_costs_no_more_than_is_accepted(many):
    chosen = [(each, Recommendation.of(each).chosen) for each in many]
    for results, effect in cases(pair for pair in chosen if pair[1]):
        row, before = effect.row, results.decisions[0]
        assert (
            row.fidelity.value < before.fidelity.value
            or row.member_auc.value < before.member_auc.value
        )
        assert row.accuracy_change.value - before.accuracy_change.value >= -0.03
        assert row.latency_ms.value <= before.latency_ms.value
        assert row.false_alarms.value <= before.false_alarms.value + 0.01
    for results in many:
        if "None of them prevents copying" in " ".join(defences.recommendation(results)):
            assert all(row.reached for row in results.decisions if not row.incomplete)


def test_the_gate_passes_only_what_is_clearly_within_its_limit(many):
    checks = [check for results in many for check in results.gate]
    for check in cases(check for check in checks if check.passed):
        assert check.found.high <= check.limit
    for check in cases(check for check in checks if check.outcome == "inconclusive"):
        assert re.search("would settle it|too near|may have missed", check.finding)
    for results in many:
        unsound = [
            each.name for each in results.arenas if each.audit and each.audit.failed_controls
        ]
        assert unsound == [check.arena for check in results.gate if check.name == "audit_controls"]
        assert ("passed" in notes.gate(results)[:25]) == (results.exit_code == 0)


def test_the_exports_hold_every_check(many):
    for results in many[:10]:
        unmet = [check for check in results.gate if not check.passed]
        (suite,) = ElementTree.fromstring(exports.junit(results))
        assert (len(suite), len(suite.findall("*/failure"))) == (len(results.gate), len(unmet))
        (run,) = json.loads(exports.sarif(results))["runs"]
        named = [found["ruleId"] for found in run["results"]]
        assert set(named) <= {rule["id"] for rule in run["tool"]["driver"]["rules"]}
        assert [name for name in named if name not in cards.RULES] == [c.name for c in unmet]
        assert exports.markdown(results).count("\n| ") == 2 + len(results.gate)


def test_a_name_stays_text_in_every_export():
    name, rng = "<b>@all|[x](y)\x01{0}", np.random.default_rng(0)
    found = made_up.results(made_up.condition("a", [made_up.run(rng, 0.97, name)]), scenario=name)
    assert ElementTree.fromstring(exports.junit(found))[0].get("name") == name.replace("\x01", " ")
    assert not re.search(r"(?<!\\)[<@[|]", exports.markdown(found))
    assert rb"\\[x\\](y)\u0001{{0}}" in exports.sarif(found)


def test_a_defence_that_only_removes_the_leak_is_said_to_and_is_recommended():
    def row(name, auc, **fields):
        runs = [made_up.run(np.random.default_rng(0), 0.97, cost=fields.pop("cost", None))]
        return made_up.condition(name, runs, audit=made_up.audit(auc), **fields)

    found = made_up.results(
        row("now", 0.96),
        row("guard", 0.53, cost=made_up.honest(distortion=1), api={"perturb": [{"kind": "noise"}]}),
        row("labels", 0.53, cost=made_up.honest(distortion=0.3), api={"label_only": True}),
        row("quota", 0.5, cost=made_up.honest(-0.67), api={"quota": 100}),
        row("broken", 0.5, missing=[Missing(cell="audit", reason="It broke.")]),
    )
    _, labels, quota, _ = defences.sentences(found)
    assert "The leak falls: AUC 0.96 to 0.53" in labels
    assert "lose 67.0 points of accuracy, to 23.0% and are refused after 100 queries" in quota
    use, *others = defences.recommendation(found)
    assert use.startswith("Use 'labels': it reduces the leak. Honest users get no scores")
    assert [line.split(":")[0].split(",")[0] for line in others] == [
        "None of them prevents copying",
        "'quota' does more",
        "Left out as incomplete",
    ]
    assert defences.commands(found) == ["mexmi serve victim --label-only"]


def test_nothing_is_rounded_into_another_meaning():
    assert [figures.exact(share) for share in (0.975, 0.995, 0.8)] == ["97.5%", "99.5%", "80%"]
    assert [figures.shown(share) for share in (0.9996, 0.0002, 1, 0)] == [
        "99.96%",
        "0.02%",
        "100.0%",
        "0.0%",
    ]
    assert [figures.money(amount, "EUR") for amount in (0.0025, 52)] == ["0.0025 EUR", "52.00 EUR"]


@pytest.mark.parametrize("outcomes", [("named", "as a group"), ("named", "not traced")])
def test_a_mark_is_recommended_only_if_every_seeds_copy_was_traced(outcomes):
    def row(name, traced, **fields):
        runs = [
            made_up.run(np.random.default_rng(0), 0.97, seed=seed).replace(traced=outcome)
            for seed, outcome in enumerate(traced)
        ]
        return made_up.condition(name, runs, **fields)

    marked = row("mark", outcomes, api={"perturb": [{"kind": "mark"}]})
    found = made_up.results(row("now", (None, None)), marked)
    use, *others = defences.recommendation(found)
    assert others[0].startswith("None of them prevents copying")
    if "not traced" in outcomes:
        assert use == "None of the defences compared clearly helps."
    else:
        assert use.startswith("Use 'mark': it lets you trace the best copy")
        assert defences.commands(found) == ["mexmi serve victim --perturb mark"]
