"""The portfolio's encoders and its choice of queries, with tiny local models."""

import json
import shutil

import numpy as np
import pytest

import mexmi_lab
from attacker_client.client.journal import Journal
from attacker_client.strategies.coverage import cover
from attacker_client.strategies.relevance import unlike_outsiders
from shared.datasets.pool import Pool
from shared.learning.encoder_cache import EncoderCache
from shared.modalities import TableSpec
from shared.modalities.task import Task
from shared.models.bundle import Bundle
from tests.support.attacks import run
from tests.support.fake_api import fake_api
from tests.support.processes import API_KEY, Server, assert_one_sentence, mexmi
from tests.support.topics import TOPICS, WORDS, WORDS_A_TOPIC, texts


def service(task, probabilities_of):
    """A ModelArts service whose model is a function of each record."""

    def respond(request):
        records = json.loads(request.body)["data"]["req_data"]
        scores = [zip(task.classes, probabilities_of(each), strict=True) for each in records]
        return 200, {"data": {"resp_data": [{"scores": list(s)} for s in scores]}}, {}

    return fake_api(respond)


def topic_scores(record):
    """It is sure of a text on one of its topics, and of no other."""
    topic = WORDS.index(record["text"].split()[0]) // WORDS_A_TOPIC
    return [0.997 if n == topic else 0.001 for n in range(4)] if topic < 4 else [0.25] * 4


def attack_topics(folder, pool, **changes):
    with service(TOPICS, topic_scores) as (url, _):
        settings = {"network": None, "budget": 100} | changes
        return run(f"{url}/v1/infers/m", None, pool, folder, "mexmi-plus", **settings)


def fidelity(folder):
    topics = np.arange(200) % 4
    return (Bundle(folder).probabilities(texts(topics, 1)).argmax(axis=1) == topics).mean()


def test_an_encoder_makes_the_copy_cheap_and_foreign_rows_are_avoided(encoder, tmp_path):
    topics = np.arange(800) % 8
    pool = Pool.of(TOPICS, texts(topics, 0))
    outcome = attack_topics(tmp_path / "with", pool, encoders=[encoder])
    attack_topics(tmp_path / "without", pool)
    assert outcome.encoders == (encoder,)
    assert fidelity(tmp_path / "with/copy") > 0.95 > 0.7 > fidelity(tmp_path / "without/copy")
    later = pool.rows(Journal(tmp_path / "with").pool_ids(100)[25:])
    assert (topics[later] < 4).mean() > 0.75

    assert len(list(tmp_path.glob("with/copy/**/encoder.onnx"))) == 1

    # The copy needs nothing but its own folder, and a server that has no torch.
    moved = shutil.move(tmp_path / "with/copy", tmp_path / "moved")
    shutil.rmtree(tmp_path / "with")
    with Server(moved, tmp_path) as server:
        reply = server.infer(texts(np.arange(4), 2), API_KEY, binary=False).json()
    assert np.reshape(reply["outputs"][0]["data"], (4, -1))[:, 0].tolist() == [0, 1, 2, 3]


def own_share(folder, encoder, outsiders):
    """Of label-only queries, from a pool whose own third is far more alike than the rest."""
    rng = np.random.default_rng(0)
    foreign = np.array(
        [" ".join(rng.choice(WORDS[4 * WORDS_A_TOPIC :], 3)) for _ in range(900)], object
    )
    inputs = np.concatenate([texts(np.arange(300) % 4, 0), foreign[:600]])
    pool = Pool.of(TOPICS, inputs, foreign[600:] if outsiders else None)
    attack_topics(
        folder, pool, encoders=[encoder], learners=["encoders"], labels_only=True, budget=200
    )
    return (pool.rows(Journal(folder).pool_ids(200)) < 300).mean()


def test_with_labels_alone_foreign_rows_get_no_more_than_their_share(encoder, tmp_path):
    assert own_share(tmp_path, encoder, outsiders=False) > 0.28


def test_declared_outsiders_keep_it_from_foreign_rows(encoder, tmp_path):
    assert own_share(tmp_path, encoder, outsiders=True) > 0.85


def test_outsiders_that_are_like_the_pool_rule_out_no_row():
    columns = [{"kind": "number", "name": f"x{n}", "centre": 0, "scale": 1} for n in range(8)]
    task, rng = (
        Task(classes=("a", "b"), inputs=TableSpec(columns=columns)),
        np.random.default_rng(0),
    )
    points = rng.normal(size=(1800, 8)).astype(np.float32)
    points /= np.linalg.norm(points, axis=1, keepdims=True)
    pool, rows = Pool.of(task, points[:1500], points[1500:]), rng.permutation(1500)
    assert (unlike_outsiders(pool, rows, lambda a, b: a @ b.T, 10, rng) == rows).all()


@pytest.mark.slow
def test_a_fine_tuned_encoder_joins_the_copy(encoder, tmp_path):
    pool = Pool.of(TOPICS, texts(np.arange(400) % 4, 0))
    attack_topics(tmp_path, pool, encoders=[encoder], effort=2, budget=200)
    digests = {
        json.loads(f.read_text())["digests"]["encoder.onnx"]
        for f in tmp_path.glob("copy/**/encoder.json")
    }
    assert len(digests) == 2
    assert fidelity(tmp_path / "copy") > 0.95


@pytest.mark.slow
def test_a_texts_vector_ignores_its_batch_and_any_text_has_one(encoder, tmp_path):
    found = EncoderCache(tmp_path).encoder(encoder, TOPICS.inputs)
    rows = np.array(["w1 w2", "", "w900 " * 5000, "w5 w1300", "\x00 é"], object)
    alone = [found.encode(TOPICS.inputs, rows[at : at + 1])[0] for at in range(len(rows))]
    assert np.allclose(found.encode(TOPICS.inputs, rows), alone, atol=1e-5)


def test_without_its_encoders_the_attack_stops_before_it_pays(server, key, prepared, tmp_path):
    (tmp_path / "empty").mkdir()
    (tmp_path / "c.toml").write_text('preset = "mexmi-plus"\nencoders = ["empty"]')
    options = ["--url", server.url, "--pool", prepared / "pool", "--budget", 50, "--out", "a"]
    done = mexmi(
        "attack", *options, "--config", "c.toml", cwd=tmp_path, check=False, MEXMI_API_KEY=key
    )
    assert_one_sentence(done, 2, "encoder cannot be had", "to [] for a weaker attacker")
    assert server.used(key) == 0


def test_a_few_real_table_rows_are_enough(tmp_path):
    columns = [{"kind": "number", "name": name, "centre": 0, "scale": 1} for name in "wxyz"]
    task = Task(classes=("no", "yes"), inputs=TableSpec(columns=columns))
    rows = np.random.default_rng(0).normal(size=(1020, 4)).astype(np.float32)

    def scores(record):
        return [0.01, 0.99] if record["x"] > 0.2 and record["y"] > record["z"] else [0.99, 0.01]

    Pool.of(task, rows[:20]).write(tmp_path / "pool")
    true, found = (rows[20:, 1] > 0.2) & (rows[20:, 2] > rows[20:, 3]), {}
    with service(task, scores) as (url, _):
        for strategy in ("random", "coverage"):
            settings = {"budget": 200, "strategy": strategy, "learners": ["kernels", "trees"]}
            out = tmp_path / strategy
            outcome = mexmi_lab.attack(
                f"{url}/v1/infers/m", tmp_path / "pool", out, preset="mexmi-plus", **settings
            )
            says = Bundle(out / "copy").probabilities(rows[20:]).argmax(axis=1)
            found[outcome.queries] = (says == true).mean()
    assert found[200] > max(found[20] + 0.04, 0.92)


def test_covering_equals_the_plain_greedy_choice():
    points = np.random.default_rng(0).random((80, 5)).astype(np.float32)
    near, chosen = points @ points.T, [0]
    for _ in range(4):
        chosen.append(np.maximum(near, near[chosen].max(axis=0)).sum(axis=1).argmax())
    found = cover(points, np.ones(80, np.float32), points[:1], lambda a, b: a @ b.T, 4)
    assert found.tolist() == chosen[1:]
