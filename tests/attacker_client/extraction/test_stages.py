"""MExMI's stages stand down where they do not help, and say so."""

import numpy as np
import pytest

import mexmi_lab
from attacker_client.client.journal import Journal
from attacker_client.client.oracle import Answered
from attacker_client.extraction.filters import Filters
from attacker_client.extraction.settings import AttackSettings
from attacker_client.extraction.stages import Trial, unsound_threshold
from attacker_client.scorers import ScorerContext
from attacker_client.strategies import Knowledge
from shared.datasets.pool import Pool
from shared.files import read_array
from shared.learning.learner import Learner
from shared.protocols.answers import Answers
from tests.support.attacks import run
from tests.support.processes import API_KEY, Server


class RightOn:
    def __init__(self, rows):
        self.rows = rows

    def probabilities(self, inputs):
        return np.eye(2)[(np.arange(len(inputs)) >= self.rows).astype(int)]


@pytest.mark.parametrize(
    ("gain", "kept"),
    [
        (-20, []),
        (-2, ["Pre-Filter"]),
        (0, ["Pre-Filter"]),
        (2, ["Pre-Filter"]),
        (20, ["Pre-Filter", "boosting", "Post-Filter"]),
    ],
)
def test_each_stage_needs_its_own_lead(gain, kept):
    held_out = Answered(np.zeros(200), np.arange(200), Answers.of_labels(np.zeros(200, int)))
    notes = [
        Trial(stage, lambda: RightOn(100 + gain), lambda: RightOn(100), held_out).run()
        for stage in ("Pre-Filter", "boosting", "Post-Filter")
    ]
    assert [note.stage for note in notes if not note.stood_down] == kept
    assert notes[0].figure == gain / 200


def test_a_threshold_that_filters_nothing_is_not_used_silently():
    assert unsound_threshold("Post-Filter", np.arange(100) < 50, True) is None
    assert unsound_threshold("Post-Filter", np.arange(100) < 98, False).reason.endswith(
        "98% of the rows"
    )


def test_the_threshold_is_bought_on_declared_outsiders_apart_from_the_pool(
    server, key, pool, tmp_path
):
    outcome = run(server.url, key, pool, tmp_path, "post-filter", budget=110, step=100)
    names = pool.task.inputs.fingerprints
    assert not np.isin(names(pool.outsiders), pool.fingerprints).any()
    assert np.isin(names(read_array(tmp_path / "made-up/noise.npy")), names(pool.outsiders)).all()
    assert (outcome.outsiders, outcome.stand_in) == ("declared", None)


def test_without_them_it_says_what_stood_in(server, key, pool, tmp_path):
    outcome = run(
        server.url, key, Pool.of(pool.task, pool.inputs), tmp_path, "pre-filter", budget=50
    )
    assert "patches of photographs" in outcome.stand_in


def test_on_a_table_mexmi_keeps_to_the_boundary_and_the_papers_form_does_not(
    census_victim, tmp_path
):
    margins = {}
    with Server(census_victim, tmp_path, "--detector", "none") as server:
        for preset in ("mexmi", "mexmi-paper"):
            folder, settings = (
                tmp_path / preset,
                {"budget": 220, "step": 100, "recipe": {"min_steps": 60}},
            )
            outcome = mexmi_lab.attack(
                server.url,
                census_victim.parent / "pool",
                folder,
                preset=preset,
                api_key=API_KEY,
                **settings,
            )
            stood_down = [note.stage for note in outcome.stages if note.stood_down]
            assert ("Pre-Filter" in stood_down) if preset == "mexmi" else not stood_down
            margins[preset] = (
                Answers.join(Journal(folder).asks["round-1"].parts).scores[:, 0].mean()
            )
    assert margins["mexmi"] < margins["mexmi-paper"] - 0.1


def test_with_labels_alone_the_pre_filter_stands_down(victim, pool, tmp_path):
    with Server(victim.folder, tmp_path, "--label-only") as server:
        outcome = run(server.url, API_KEY, pool, tmp_path / "run", budget=100)
    (note,) = (note for note in outcome.stages if note.stage == "Pre-Filter")
    assert (note.finding, note.stood_down) == ("no scores", True)


def test_mexmi_chooses_by_margin_unless_told_otherwise_and_the_papers_form_by_entropy():
    def strategy(preset, **defaults):
        return AttackSettings.of(preset, {"budget": 100} | defaults).strategy.kind

    assert [strategy("mexmi"), strategy("mexmi-paper")] == ["margin", "entropy"]
    assert strategy("mexmi", strategy="k-center") == "k-center"


class GainsOnFew(Learner):
    """Its boosted model is right until it has `enough` examples, and its base only from then on."""

    def __init__(self, enough, is_boosted=True):
        self.enough, self.is_boosted = enough, is_boosted

    @property
    def base(self):
        return GainsOnFew(self.enough, False)

    def fit(self, examples, rng):
        return Says(int((len(examples) < self.enough) != self.is_boosted))


class Says:
    def __init__(self, label):
        self.label = label

    def probabilities(self, inputs):
        return np.eye(10)[np.full(len(inputs), self.label)]


class Uncached:
    def model(self, job):
        return job.learner.fit(job.examples, None)


@pytest.mark.parametrize(("enough", "stands_down"), [(100, True), (1000, False)])
def test_boosting_must_still_lead_when_the_answers_have_grown(pool, enough, stands_down):
    rounds = [
        Answered(pool.inputs[rows], rows, Answers.of_labels(np.zeros(50, int)))
        for rows in np.arange(200).reshape(4, 50)
    ]
    context = ScorerContext(pool, rounds[0], Answers.join([]), None, 0)
    settings = AttackSettings.of("mexmi", {"budget": 200})
    filters = Filters(settings, context, rounds, GainsOnFew(enough), Uncached())
    note = filters.boost_note(Knowledge(pool, sum(rounds[1:], rounds[0]), None, None, 200))
    assert (note.finding, note.stood_down) == ("gain", stands_down)
