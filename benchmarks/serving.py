"""Serving speed beside MLServer and LitServe, on one ONNX model, in one run.

Needs wrk, PostgreSQL, Chromium, CIFAR-10 and 5 GB of disk, on an otherwise idle machine.
"""

import argparse
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).parents[1]))  # Opacus installs a `benchmarks` of its own.

from benchmarks import gateway_setup, load, peer_servers
from benchmarks.plain_prada import PlainPrada
from benchmarks.serving_setup import bare_rate, fill_ledger, trained_model
from shared.datasets import load_dataset
from shared.models.runtimes.base import MODEL_FILE
from tests.support.browser import console_page
from tests.support.postgres import Postgres
from tests.support.processes import ADMIN_KEY, API_KEY, Server
from victim_service.detectors import Prada

CORES = os.cpu_count()
CONNECTIONS = 32
HISTORY, MEASURED = 10_000, 5_000
QUOTA = 10**12
DISTINCT = 40_000


class Benchmark:
    def __init__(self, dataset, folder, rounds, seconds):
        self.folder, self.rounds, self.seconds = folder, rounds, seconds
        self.model = trained_model(dataset, peer_servers.ENVIRONMENTS / "serving-model")
        self.images = dataset.inputs[:DISTINCT]
        self.medians = {}

    def save(self, name, requests):
        return load.save_requests(self.folder / f"{name}.requests", requests)

    def batches(self, size, count=DISTINCT):
        return (self.images[at : at + size] for at in range(0, count - size + 1, size))

    def ours(self, *options, database=None, victim=None):
        folder = Path(tempfile.mkdtemp(dir=self.folder))
        return Server(
            victim or self.model.folder, folder, "--quota", QUOTA, *options, database=database
        )

    def rate(self, url, requests, connections=CONNECTIONS, rows=1):
        return rows * load.measure(url, requests, connections, self.seconds).per_second

    def with_defaults(self, requests, connections=CONNECTIONS, victim=None):
        with self.ours(victim=victim) as server:  # A new one each time, so that nothing repeats.
            measured = load.measure(server.url, requests, connections, self.seconds)
        return measured.per_second if connections > 1 else measured.median_ms

    def peer_rate(self, start, requests):
        # Started for each measurement: an idle peer polls, which would slow the others.
        with start() as url:
            load.measure(url, requests, CONNECTIONS, 1)
            return self.rate(url, requests)

    def interleave(self, unit, measurements):
        """Run each measurement once a round, so that a slow minute hurts all alike."""
        samples = {name: [] for name in measurements}
        for _ in range(self.rounds):
            for name, measurement in measurements.items():
                samples[name].append(measurement())
        for name, values in samples.items():
            self.medians[name] = median = statistics.median(values)
            spread = f"{min(values):,.5g} to {max(values):,.5g}"
            print(f"{name:<52}{median:>10,.5g} {unit:<10} ({spread})", flush=True)

    def best_peer(self, name, candidates, requests):
        """Try each configuration of a peer, and return a way to start its fastest."""
        rates = {}
        for label, start in candidates.items():
            rates[label] = self.peer_rate(start, requests)
            print(f"  trying {name}, {label}: {rates[label]:,.0f} requests/s", flush=True)
        return candidates[max(rates, key=rates.get)]

    def peer_candidates(self):
        def variables(threads):
            return {"PEER_MODEL": str(self.model.folder / MODEL_FILE), "PEER_THREADS": str(threads)}

        runtime = {"implementation": "mlserver_model.Classifier"}
        mlserver = {
            f"batches of {size}, {workers} workers, {threads} threads": partial(
                peer_servers.mlserver,
                self.folder / "mlserver",
                runtime | ({"max_batch_size": size, "max_batch_time": 0.002} if size > 1 else {}),
                workers,
                **variables(threads),
            )
            for size, workers, threads in [
                (1, 0, 1),
                (16, 0, 1),
                (32, 0, 1),
                (32, 0, CORES),
                (16, 1, 1),
            ]
        }
        litserve = {
            f"batches of {size}, {workers} workers": partial(
                peer_servers.litserve, self.folder / "litserve", size, workers, **variables(1)
            )
            for size, workers in [(1, 1), (32, 1), (16, CORES)]
        }
        return mlserver, litserve

    def beside_peers(self):
        single = self.save("v2", (load.v2_request(b, API_KEY) for b in self.batches(1)))
        large = self.save("large", (load.v2_request(b, API_KEY) for b in self.batches(256)))

        def png(image):
            return self.model.task.inputs.to_upload(image).content

        uploads = self.save(
            "uploads", (load.upload_request(png(i), API_KEY) for i in self.images[:20_000])
        )
        as_png = (
            load.base64_request(b, "/v2/models/victim/infer", png) for b in self.batches(1, 5000)
        )
        peers, peers_uploads = {}, self.save("peers uploads", as_png)
        paths = {"MLServer": "/v2/models/victim/infer", "LitServe": "/predict"}
        for (name, path), candidates in zip(paths.items(), self.peer_candidates(), strict=True):
            requests = self.save(
                name, (load.base64_request(b, path) for b in self.batches(1, 5000))
            )
            peers[name] = (self.best_peer(name, candidates, requests), requests, candidates)
        with ExitStack() as stack:
            plain = stack.enter_context(self.ours("--detector", "none"))
            marking = stack.enter_context(self.ours("--detector", "none", "--perturb", "mark"))
            watched = stack.enter_context(self.ours("--detector", "prada"))
            both = stack.enter_context(self.ours())
            small = {
                "shipped defaults": partial(self.with_defaults, single),
                "PNG uploads, shipped defaults": partial(self.with_defaults, uploads),
                "PNGs, MLServer": partial(self.peer_rate, peers["MLServer"][0], peers_uploads),
                "1 image a request": partial(self.rate, plain.url, single),
                "the same with marks": partial(self.rate, marking.url, single),
                "1 image a request, PRADA catching up": partial(self.with_prada, watched),
                "the same with both detectors": partial(self.with_prada, both),
            }
            for name, (start, requests, _) in peers.items():
                small[name] = partial(self.peer_rate, start, requests)
            self.interleave("requests/s", small)
        with self.ours("--detector", "none") as plain:
            self.interleave(
                "images/s",
                {
                    "256 images a request": partial(self.rate, plain.url, large, 4, 256),
                    "bare model": partial(bare_rate, self.model, self.images[:20_000], CORES),
                },
            )
        with ExitStack() as stack:
            # Waiting for a batch only slows a lone caller, so each peer runs unbatched here.
            alone = {"shipped defaults": (stack.enter_context(self.ours()).url, single)}
            for name, (_, requests, candidates) in peers.items():
                alone[name] = (stack.enter_context(next(iter(candidates.values()))()), requests)
            self.interleave(
                "ms",
                {
                    f"median latency on 1 connection, {name}": (
                        lambda target=target: load.measure(*target, 1, 1).median_ms
                    )
                    for name, target in alone.items()
                },
            )
        return single

    def with_prada(self, server):
        """Queries 10,001 to 15,000 of a new key, until the detector has read them all."""

        def read_so_far():
            page = server.client.get("/metrics", headers={"x-auth-token": ADMIN_KEY}).text
            return float(re.search(r"^mexmi_detector_queries\S* (\S+)", page, re.MULTILINE)[1])

        def wait_for_detector():
            logged = sum(key["used"] for key in server.admin("GET", "/keys"))
            while read_so_far() < logged:
                time.sleep(0.01)

        key = server.new_key(quota=QUOTA)["secret"]
        for batch in self.batches(250, HISTORY):
            server.infer(batch, key).raise_for_status()
        later = self.images[HISTORY : HISTORY + MEASURED + 2 * CONNECTIONS]
        requests = self.save("later", (load.v2_request(image[None], key) for image in later))
        wait_for_detector()
        command = load.wrk_command(server.url, requests, CONNECTIONS, 60, MEASURED)
        started = time.perf_counter()
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as wrk:
            assert "reached\n" in iter(wrk.stdout.readline, "")
            wrk.kill()
        wait_for_detector()
        return MEASURED / (time.perf_counter() - started)

    def other_routes(self, single):
        as_json = self.save(
            "json", (load.v2_request(b, API_KEY, False) for b in self.batches(1, 5000))
        )

        with (
            Postgres() as postgres,
            self.ours("--detector", "none") as plain,
            self.ours("--detector", "none", database=postgres.new_database()) as remote,
        ):
            self.interleave(
                "requests/s",
                {
                    "V2 as JSON": partial(self.rate, plain.url, as_json),
                    "PostgreSQL on the same cores": partial(self.rate, remote.url, single),
                },
            )

    def gateway(self):
        with gateway_setup.upstream(self.folder / "upstream") as (url, victim, requests):
            rows = self.save("rows", requests)
            self.interleave(
                "requests/s",
                {
                    "MLServer, a table": partial(self.rate, url, rows),
                    "through the gateway": partial(self.with_defaults, rows, victim=victim),
                },
            )
            self.interleave(
                "ms",
                {
                    "1 connection, MLServer, a table": lambda: (
                        load.measure(url, rows, 1, 1).median_ms
                    ),
                    "1 connection, through the gateway": partial(
                        self.with_defaults, rows, 1, victim
                    ),
                },
            )

    def prada_alone(self):
        count = HISTORY + 1024
        features = self.model.task.inputs.features(self.images[:count])
        scores = self.model.probabilities(self.images[:count])
        fast, plain = Prada().calibrated(self.model.folder).start(), PlainPrada()
        fast.observe(features[:HISTORY], scores[:HISTORY])
        for row in range(HISTORY):
            plain.observe(features[row], scores[row].argmax())
        starts = {name: iter(range(HISTORY, count, 256)) for name in ("fast", "plain")}

        def timed(name, observe):
            start, began = next(starts[name]), time.perf_counter()
            observe(slice(start, start + 256))
            return (time.perf_counter() - began) / 256 * 1e6

        def plain_batch(rows):
            for vector, label in zip(features[rows], scores[rows].argmax(axis=1), strict=True):
                plain.observe(vector, label)
            # Both have now read the same queries, so they must hold the same statistic.
            assert np.isclose(fast.evidence().statistic, plain.statistics[-1], rtol=0, atol=1e-6)

        rounds, self.rounds = self.rounds, 4
        self.interleave(
            "µs a query",
            {
                "PRADA": partial(timed, "fast", lambda r: fast.observe(features[r], scores[r])),
                "plain NumPy PRADA": partial(timed, "plain", plain_batch),
            },
        )
        self.rounds = rounds
        flagged = min(plain.statistics) < fast.evidence().threshold
        assert flagged == (fast.evidence().first_alarm is not None)

    def large_log(self):
        urls = {name: f"sqlite:///{self.folder}/{name}.db" for name in ("empty", "full")}
        fill_ledger(urls["empty"], self.model, self.images[:1], 1000, 0)
        keys = fill_ledger(urls["full"], self.model, self.images, 1000, 1_000_000)
        os.sync()
        spread = enumerate(self.batches(1))
        requests = self.save("keys", (load.v2_request(b, keys[i % 1000]) for i, b in spread))
        with (
            self.ours("--detector", "none", database=urls["empty"]) as empty,
            self.ours("--detector", "none", database=urls["full"]) as full,
        ):
            self.interleave(
                "requests/s",
                {
                    "1,000 keys, empty log": partial(self.rate, empty.url, requests),
                    "1,000 keys, log of 1,000,000": partial(self.rate, full.url, requests),
                },
            )
        # The detector is reading the whole backlog meanwhile, which is the worst case.
        with self.ours(database=urls["full"]) as server, console_page(server) as page:

            def seconds_to_show(fragment, selector):
                page.goto("about:blank")
                started = time.perf_counter()
                page.goto(f"{server.url}/admin{fragment}")
                page.wait_for_function(f"() => document.querySelector('{selector}')")
                return time.perf_counter() - started

            self.interleave(
                "s",
                {
                    "console, all keys": partial(seconds_to_show, "", "#queries img"),
                    "console, one key": partial(seconds_to_show, "#key=1", "#detectors svg"),
                },
            )
            server.kill()

    def verdicts(self):
        m = self.medians
        peer = max(m["MLServer"], m["LitServe"])
        alone, direct = (
            m[f"median latency on 1 connection, {n}"] for n in ("shipped defaults", "MLServer")
        )
        own = m["1 connection, MLServer, a table"]
        return [
            ("shipped defaults, over the faster peer", m["shipped defaults"] / peer, 2),
            (
                "PNG uploads, over MLServer",
                m["PNG uploads, shipped defaults"] / m["PNGs, MLServer"],
                2,
            ),
            ("1.25 times MLServer's latency, over ours", 1.25 * direct / alone, 1),
            ("marks, over none", m["the same with marks"] / m["1 image a request"], 0.9),
            (
                "the gateway, over MLServer alone",
                m["through the gateway"] / m["MLServer, a table"],
                0.8,
            ),
            (
                "twice MLServer's time, over the added",
                2 * own / (m["1 connection, through the gateway"] - own),
                1,
            ),
            ("1 image a request, over the faster peer", m["1 image a request"] / peer, 2),
            ("the same with PRADA on", m["1 image a request, PRADA catching up"] / peer, 1.2),
            (
                "both detectors, over PRADA alone",
                m["the same with both detectors"] / m["1 image a request, PRADA catching up"],
                0.9,
            ),
            (
                "256 a request, over the bare model",
                m["256 images a request"] / m["bare model"],
                0.7,
            ),
            ("PRADA, over plain NumPy", m["plain NumPy PRADA"] / m["PRADA"], 20),
            (
                "a full log, over an empty one",
                m["1,000 keys, log of 1,000,000"] / m["1,000 keys, empty log"],
                0.8,
            ),
            (
                "0.5 s, over the slower console page",
                0.5 / max(m["console, all keys"], m["console, one key"]),
                1,
            ),
        ]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="folder that holds cifar10/train.parquet")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--seconds", type=int, default=2)
    options = parser.parse_args()
    dataset = load_dataset("cifar10", options.data)
    peer_servers.ENVIRONMENTS.mkdir(exist_ok=True)
    # Not the system's temporary folder, which may be memory and so make fsync free.
    with tempfile.TemporaryDirectory(dir=peer_servers.ENVIRONMENTS) as folder:
        benchmark = Benchmark(dataset, Path(folder), options.rounds, options.seconds)
        benchmark.other_routes(benchmark.beside_peers())
        benchmark.gateway()
        benchmark.prada_alone()
        benchmark.large_log()
    print()
    verdicts = benchmark.verdicts()
    for name, ratio, required in verdicts:
        verdict = "met" if ratio >= required else "MISSED"
        print(f"{name:<44}{ratio:6.2f}x  required {required}x  {verdict}")
    sys.exit(any(ratio < required for _, ratio, required in verdicts))


if __name__ == "__main__":
    main()
