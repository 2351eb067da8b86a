"""The extraction loop against a real server."""

import json
import shutil
import subprocess

import numpy as np
import pytest

from attacker_client.client.journal import Journal
from attacker_client.client.journal_record import ServiceMark, new_run_id
from attacker_client.extraction import records
from attacker_client.extraction.loop import PrivilegedInputs
from attacker_client.extraction.running import Caches, copy_after
from attacker_client.extraction.settings import AttackSettings
from attacker_client.scorers.unsupervised import judge_by_threshold
from shared.datasets.pool import Pool
from shared.errors import InputError
from shared.files import read_array
from shared.learning.checkpoints import load_checkpoint
from shared.models.bundle import Bundle
from shared.protocols.answers import Answers
from tests.support.attacks import run
from tests.support.processes import MEXMI, Server, environment, wait_until
from tests.support.scenarios import QUICK_ATTACK_TOML


def queried(folder):
    return Journal(folder).pool_ids(10**9)


@pytest.fixture(scope="module")
def finished(server, pool, tmp_path_factory):
    folder, key = tmp_path_factory.mktemp("finished"), server.new_key()["secret"]
    return folder, key, run(server.url, key, pool, folder)


def test_journal_and_server_agree_and_calibration_is_paid_for(finished, server):
    folder, key, outcome = finished
    assert outcome.queries == Journal(folder).answered == server.used(key) == 300
    assert len(set(queried(folder))) == 270
    assert [point.queries for point in outcome.rounds] == [80, 130, 180, 230, 280, 300]


def test_the_referee_remakes_the_copy_of_an_attack_stopped_early(finished, server, pool, tmp_path):
    folder = finished[0]
    before = set(folder.rglob("*"))
    caches = Caches(tmp_path / "checkpoints", tmp_path / "encoders")
    remade = copy_after(130, pool, folder, PrivilegedInputs(), caches)[0].probabilities(pool.inputs)
    assert set(folder.rglob("*")) == before

    run(server.url, server.new_key(quota=130)["secret"], pool, tmp_path)
    stopped, whole = (
        load_checkpoint(each / "copy", pool.task).probabilities(pool.inputs)
        for each in (tmp_path, folder)
    )
    assert np.array_equal(remade, stopped)
    assert not np.allclose(remade, whole, atol=0.01)


@pytest.mark.parametrize("budget", [1, 101])
def test_odd_budgets_are_spent_exactly(server, key, pool, tmp_path, budget):
    assert run(server.url, key, pool, tmp_path, budget=budget, step=32).ending == "budget_spent"
    assert server.used(key) == budget


def test_it_selects_the_least_certain_of_the_pre_filters_shortlist(server, key, pool, tmp_path):
    folder, lenient = tmp_path, {"kind": "unsupervised", "shortlist_tolerance": 0.6}
    run(server.url, key, pool, folder, "mexmi-paper", scorer=lenient)
    shortlist = read_array(records.round_shortlist(folder, 80))
    chosen = pool.rows(Journal(folder).asks["round-1"].ids)
    copy = load_checkpoint(records.round_checkpoint(folder, 80), pool.task)
    probabilities = copy.probabilities(pool.inputs)
    entropy, confidence = -(probabilities * np.log(probabilities)).sum(1), probabilities.max(1)
    left_out = np.setdiff1d(np.arange(600), [*shortlist, *pool.rows(queried(folder)[:50])])
    assert set(chosen) < set(shortlist)
    assert entropy[chosen].min() >= entropy[np.setdiff1d(shortlist, chosen)].max() - 1e-6
    assert confidence[shortlist].min() >= confidence[left_out].max()


def test_the_threshold_is_the_papers():
    noise = np.arange(1000, dtype=np.float32) / 1000
    verdicts = judge_by_threshold(np.array([0.939, 0.94, 1], np.float32), noise, 0.06)
    assert verdicts.is_member.tolist() == [False, True, True]


def test_the_post_filter_changes_the_copy_only_through_its_weight(server, pool, tmp_path):
    def copy(name, preset, **changes):
        key = server.new_key()["secret"]
        run(server.url, key, pool, tmp_path / name, preset, step=100, **changes)
        return (tmp_path / name / "copy/network.safetensors").read_bytes()

    plain = copy("plain", "baseline", budget=100)
    assert copy("one", "post-filter", budget=111, member_weight=1) == plain
    assert copy("five", "post-filter", budget=111) != plain


def test_the_copy_is_a_bundle_that_can_be_served(finished, pool, tmp_path):
    copy = finished[0] / "copy"
    trained = load_checkpoint(copy, pool.task).probabilities(pool.inputs)
    assert np.allclose(Bundle(copy).probabilities(pool.inputs), trained, atol=0.05)
    with Server(copy, tmp_path) as server:
        assert server.infer(pool.inputs[:3]).status_code == 200


def test_scores_follow_their_ids_when_the_file_is_sorted(finished, pool, tmp_path):
    heading, *rows = (finished[0] / "members.csv").read_text().splitlines()
    (tmp_path / "members.csv").write_text("\n".join([heading, *sorted(rows)]))
    expected = records.read_members(finished[0], pool).scores
    assert np.array_equal(records.read_members(tmp_path, pool).scores, expected)


def test_a_finished_run_needs_no_server_and_a_changed_one_is_refused(finished, server, pool):
    folder, key, outcome = finished
    assert run(server.url, "no such key", pool, folder) == outcome
    with pytest.raises(InputError, match=r"member_weight was 5(\.0)? and is now 3"):
        run(server.url, key, pool, folder, member_weight=3)
    with pytest.raises(InputError, match="the pool has other contents"):
        run(server.url, key, Pool.of(pool.task, pool.inputs[1:]), folder)


@pytest.mark.slow
def test_killed_repeatedly_it_ends_like_an_unbroken_run(finished, server, key, prepared, tmp_path):
    (tmp_path / "quick.toml").write_text(QUICK_ATTACK_TOML)
    out = tmp_path / "run"
    command = [MEXMI, "attack", "--url", server.url, "--pool", prepared / "pool", "--out", out]
    command += ["--budget", "300", "--step", "50", "--config", tmp_path / "quick.toml"]
    for moment in (1, 180):
        with subprocess.Popen(command, env=environment(MEXMI_API_KEY=key)) as process:
            wait_until(lambda moment=moment: server.used(key) >= moment)
            process.kill()
    subprocess.run(command, env=environment(MEXMI_API_KEY=key), check=True)
    assert server.used(key) == 300
    assert queried(out) == queried(finished[0])
    assert (out / "members.csv").read_bytes() == (finished[0] / "members.csv").read_bytes()
    assert Bundle(out / "copy").record == Bundle(finished[0] / "copy").record


def test_an_answer_lost_in_a_crash_is_not_paid_for_again(finished, server, pool, tmp_path):
    folder = shutil.copytree(finished[0], tmp_path / "run")
    (folder / "outcome.json").unlink()
    journal = (folder / "journal.jsonl").read_bytes()
    assert json.loads(journal.splitlines()[-1])["event"] == "answer"
    (folder / "journal.jsonl").write_bytes(journal[:-50])
    run(server.url, finished[1], pool, folder)
    assert server.used(finished[1]) == 300
    assert (folder / "journal.jsonl").read_bytes().splitlines()[-1] == journal.splitlines()[-1]


def test_a_spent_quota_leaves_a_usable_copy_and_a_raised_one_resumes(
    finished, server, pool, tmp_path
):
    account = server.new_key(quota=143)
    outcome = run(server.url, account["secret"], pool, tmp_path)
    assert (outcome.ending, outcome.queries, server.used(account["secret"])) == (
        "quota_spent",
        143,
        143,
    )
    assert np.isfinite(Bundle(tmp_path / "copy").probabilities(pool.inputs[:5])).all()
    with pytest.raises(InputError, match="rejected the key"):
        run(server.url, "mistyped", pool, tmp_path)
    assert records.AttackOutcome.read(tmp_path) == outcome
    server.admin("PATCH", f"/keys/{account['id']}", json={"quota": None})
    assert run(server.url, account["secret"], pool, tmp_path).ending == "budget_spent"
    assert queried(tmp_path) == queried(finished[0])


def test_a_small_pool_runs_out(server, key, pool, tmp_path):
    outcome = run(server.url, key, Pool.of(pool.task, pool.inputs[:70]), tmp_path)
    assert (outcome.ending, outcome.queries) == ("pool_spent", 100)


def test_another_service_is_refused_but_a_moved_one_is_not(pool, tmp_path):
    def begin(url, key):
        return records.RunRecord(
            run_id=new_run_id(),
            settings=AttackSettings(budget=9),
            pool_digest=pool.digest,
            service=ServiceMark.of(url, key),
        ).begin(tmp_path)

    first = begin("http://a", "key")
    journal = Journal(tmp_path)
    journal.plan("initial", ["r0"])
    journal.received("initial", Answers.best_of(np.eye(2, dtype=np.float32)[:1], 1))
    assert begin("http://b", "key") == begin("http://a", "new key") == first
    with pytest.raises(InputError, match="it queried http://a with another key"):
        begin("http://b", "new key")


def test_a_pool_of_the_wrong_shape_is_refused(prepared, pool, tmp_path):
    folder = shutil.copytree(prepared / "pool", tmp_path / "pool")
    np.save(folder / "inputs.npy", pool.inputs / np.float32(255))
    with pytest.raises(InputError, match="holds float32"):
        Pool.read(folder)


def test_after_an_upgrade_the_copy_is_trained_again_and_nothing_is_paid_twice(
    finished, server, pool, tmp_path
):
    folder = shutil.copytree(finished[0], tmp_path / "run")
    finished[2].replace(code="other code").write(folder)
    shutil.rmtree(folder / "copy")
    assert run(server.url, finished[1], pool, folder).code == finished[2].code
    assert Bundle(folder / "copy").record == Bundle(finished[0] / "copy").record
    assert server.used(finished[1]) == 300
