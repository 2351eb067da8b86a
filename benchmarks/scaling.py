"""Time and peak memory of every part, on a small random input and on one ten times as large."""

import argparse
import os
import sys
import tempfile
import threading
import time
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path

import numpy as np
import onnx
import pandas as pd
import psutil
import skl2onnx
import torch
from pydantic import TypeAdapter
from sklearn.linear_model import LogisticRegression

sys.path.insert(0, str(Path(__file__).parents[1]))  # Opacus installs a `benchmarks` of its own.

from attacker_client.client.oracle import Answered
from attacker_client.scorers import Scorer, ScorerContext
from attacker_client.strategies import Knowledge, Strategy
from benchmarks.runs import conclude
from shared.client.connection import Connection
from shared.client.dialects import dialect_for
from shared.datasets import ReadOptions, load_dataset
from shared.datasets.pool import Pool
from shared.learning.network_model import NetworkModel
from shared.learning.networks import default_network
from shared.learning.recipes import FastRecipe
from shared.learning.supervised import NetworkLearner
from shared.modalities import ImageSpec, TableSpec, TextSpec
from shared.modalities.task import Task
from tests.support.processes import API_KEY, Server, mexmi
from victim_service.detectors import Confidence, Prada
from victim_service.detectors.prada import PERIOD
from victim_service.policy import AnswerPolicy

GROWTH_LIMIT = 15
"""Ten times the input, with room for a logarithm and for noise."""
QUADRATIC = "detector prada, within one period"
"""Exact nearest neighbours need quadratic work, so this row is shown and not judged."""
RNG = np.random.default_rng(0)
COLUMNS = [{"kind": "number", "name": f"x{n}", "centre": 0, "scale": 1} for n in range(20)]
SPECS = [ImageSpec(height=32, width=32, channels=3), TextSpec(), TableSpec(columns=COLUMNS)]
TASKS = {spec.kind: Task(classes=tuple("abcdefghij"), inputs=spec) for spec in SPECS}


def measured(work):
    """Seconds, and the most megabytes that this process and its children gained meanwhile."""
    me, done = psutil.Process(), threading.Event()

    def held():
        total = 0
        for process in [me, *me.children(recursive=True)]:
            with suppress(psutil.NoSuchProcess):
                total += process.memory_info().rss
        return total

    def watch():
        while not done.wait(0.02):
            sizes.append(held())

    sizes, watcher = [held()], threading.Thread(target=watch)
    watcher.start()
    started = time.perf_counter()
    work()
    seconds = time.perf_counter() - started
    done.set()
    watcher.join()
    return seconds, (max(*sizes, held()) - sizes[0]) / 1e6


def frame(rows):
    values = RNG.normal(size=(rows, 20)).round(3).astype(np.float32)
    labels = np.array(list("abc"))[values[:, :3].argmax(axis=1)]
    return pd.DataFrame(values, columns=[f"x{n}" for n in range(20)]).assign(label=labels)


def commands(scale, folder):
    rows, database = frame(3000 * scale), ["--database", f"sqlite:///{folder}/ledger.db"]
    rows.to_csv(folder / "all.csv", index=False)
    rows[: len(rows) // 3].to_csv(folder / "train.csv", index=False)
    numbers = rows.to_numpy()[: len(rows) // 3, :-1].astype(np.float32)
    model = LogisticRegression().fit(numbers, rows.label[: len(numbers)])
    onnx.save(skl2onnx.to_onnx(model, numbers[:1]), folder / "m.onnx")
    run, size = partial(mexmi, cwd=folder, MEXMI_API_KEY=API_KEY), f"{len(rows):,} rows"
    yield "mexmi --help", "", partial(run, "--help")
    yield "mexmi import", size, partial(run, "import", "m.onnx", "--data", "all.csv", "--out", "b")
    yield (
        "mexmi init",
        size,
        partial(run, "init", "all.csv", "--model", "b", "--trained-on", "train.csv"),
    )
    yield "mexmi prepare", size, partial(run, "prepare", "scenario.toml", "--out", "p")
    with ExitStack() as stack:
        servers, budget = [], 500 * scale
        yield (
            "mexmi serve, until ready",
            "",
            lambda: servers.append(stack.enter_context(Server(folder / "p/victim", folder))),
        )
        options = [
            "--url",
            servers[0].url,
            "--pool",
            "p/pool",
            "--budget",
            budget,
            "--preset",
            "mexmi-plus",
        ]
        yield "mexmi attack", f"{budget:,} queries", partial(run, "attack", *options, "--out", "a")
    queries = f"{budget:,} queries"
    yield "mexmi score", queries, partial(run, "score", "p", "a", "--out", "s", *database)
    yield "mexmi log export", queries, partial(run, "log", "export", "l.csv", "--inputs", *database)
    yield "mexmi log replay", queries, partial(run, "log", "replay", *database)
    yield (
        "mexmi log prune",
        queries,
        partial(run, "log", "prune", "--older-than-days", 0, *database),
    )
    yield "mexmi keys list", queries, partial(run, "keys", "list", *database)
    yield "mexmi audit", size, partial(run, "audit", "p", "--out", "p", "--references", 2)
    text = (folder / "scenario.toml").read_text().partition("label-only")
    (folder / "one.toml").write_text(f"{text[0]}[attack]\nbudget = {budget}\n[attackers.random]")
    yield "mexmi evaluate, one cell", size, partial(run, "evaluate", "one.toml", "--out", "e")
    yield "mexmi report", size, partial(run, "report", "e")


def readers(scale, folder):
    rows, images = frame(5000 * scale), TASKS["image"].inputs
    rows.to_csv(folder / "t.csv", index=False)
    rows.to_json(folder / "t.jsonl", orient="records", lines=True)
    rows.to_parquet(folder / "t.parquet")
    np.savez(folder / "t.npz", x=rows.to_numpy()[:, :-1].astype(float), y=rows.label.to_numpy(str))
    for name in ("csv", "jsonl", "parquet", "npz"):
        yield (
            f"reading {name}",
            f"{len(rows):,} rows",
            partial(load_dataset, f"t.{name}", folder, ReadOptions(kind="table")),
        )
    for number, image in enumerate(images.noise(500 * scale, RNG)):
        (path := folder / f"images/{number % 2}/{number}.png").parent.mkdir(
            parents=True, exist_ok=True
        )
        path.write_bytes(images.to_upload(image).content)
    yield (
        "reading an image folder",
        f"{500 * scale:,} files",
        partial(load_dataset, "images", folder),
    )


def routes(scale, folder):
    for kind, task in TASKS.items():
        bundle, network = folder.parent / kind, default_network(task.inputs)
        if not bundle.exists():
            NetworkModel(task, network, network.build(task, RNG)).save_bundle(bundle)
        inputs, size = task.inputs.noise(100 * scale, RNG), f"{100 * scale:,} rows"
        with (
            Server(bundle, bundle) as server,
            Connection(f"{server.url}/v1/infers/victim", API_KEY) as connection,
        ):
            server.infer(inputs[:1])
            for name, binary in (("binary", True), ("JSON", False)):
                yield (
                    f"V2 {name}, {kind}",
                    size,
                    partial(
                        lambda *a: Server.infer(*a).raise_for_status(),
                        server,
                        inputs,
                        API_KEY,
                        binary,
                    ),
                )
            dialect = dialect_for(connection, task)
            batches = np.array_split(inputs, -(-len(inputs) // dialect.batch_rows(inputs)))
            keys = [f"{scale}/{number}" for number in range(len(batches))]
            yield (
                f"ModelArts, {kind}",
                size,
                partial(list, map(dialect.ask, batches, keys, strict=True)),
            )


def attacker(scale, _):
    task = TASKS["image"]
    pool, network = (
        Pool.of(task, task.inputs.noise(1000 * scale, RNG)),
        default_network(task.inputs).replace(width=8),
    )
    rows, size = np.arange(100), f"pool of {len(pool):,}"
    held = Answered(pool.inputs[rows], rows, AnswerPolicy().apply(scores(100)))
    copy = NetworkModel(task, network, network.build(task, RNG).eval())
    for name in (
        "random",
        "entropy",
        "margin",
        "k-center",
        {"kind": "deepfool", "max_candidates": 200},
        "jbda",
        "t-rnd",
    ):
        strategy, knowledge = (
            TypeAdapter(Strategy).validate_python(name),
            Knowledge(pool, held, copy, None, 1000),
        )
        yield (
            f"strategy {strategy.kind}",
            size,
            partial(strategy.propose, knowledge, knowledge.unqueried, 100, RNG),
        )
    learner = NetworkLearner(network, FastRecipe(epochs=1, min_steps=20))
    start = ScorerContext(pool, held, held.answers, learner, 0)
    for name in ("unsupervised", "shadow"):
        scorer = TypeAdapter(Scorer).validate_python(name)
        yield (
            f"scorer {name}",
            size,
            lambda s=scorer: s.build(start).of_copy(Knowledge(pool, held, copy, None, 1000)),
        )


def scores(rows):
    return RNG.dirichlet(np.full(10, 0.3), rows).astype(np.float32)


def defences(scale, _):
    raw, inputs = scores(10_000 * scale), TASKS["image"].inputs
    seeds, size = [row.tobytes() for row in raw], f"{len(raw):,} queries"
    for perturb in ([], ["noise"], ["reverse-sigmoid"], ["modelguard"]):
        policy = AnswerPolicy(perturb=perturb)
        pages = [slice(at, at + 250) for at in range(0, len(raw), 250)]
        yield (
            f"policy {''.join(perturb) or 'top-k'}",
            size,
            lambda p=policy, pages=pages: [p.apply(raw[s], seeds[s].copy) for s in pages],
        )
    # PRADA compares each query with all that it has stored, until it drops them.
    features = inputs.features(inputs.noise(PERIOD * scale, RNG))
    raw = scores(len(features))
    for settings in (Prada(), Confidence(thresholds=(3,) * 10)):
        yield (
            f"detector {settings.kind}",
            f"{len(features):,} queries",
            partial(settings.start().observe, features, raw),
        )
    count = PERIOD // 10 * scale
    yield (
        QUADRATIC,
        f"{count:,} queries",
        partial(Prada().start().observe, features[:count], raw[:count]),
    )


def main():
    argparse.ArgumentParser(description=__doc__).parse_args()
    torch.set_num_threads(1)
    os.environ.pop("MEXMI_DATABASE", None)
    growths = {}
    print("| Part | Small input | Seconds | MB | ×10: seconds | MB |")
    print("|---|---|--:|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as name:
        for group in (commands, readers, routes, attacker, defences):
            found = {}
            for scale in (1, 10):
                (folder := Path(name, f"{group.__name__}-{scale}")).mkdir()
                for part, size, work in group(scale, folder):
                    found.setdefault(part, [size]).extend(measured(work))
            for part, (size, small, small_mb, large, large_mb) in found.items():
                figures = f"{small:.2f} | {small_mb:.0f} | {large:.2f} | {large_mb:.0f}"
                print(f"| {part} | {size} | {figures} |", flush=True)
                growths[part] = large / max(small, 0.01)
    del growths[QUADRATIC]
    worst = max(growths, key=growths.get)
    conclude([(f"Worst growth: {worst}", f"{growths[worst]:.1f}x", growths[worst] <= GROWTH_LIMIT)])


if __name__ == "__main__":
    main()
