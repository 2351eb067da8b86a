"""Time and memory of whole attacks over HTTP on pools of 100,000 and 1,000,000 images.

The pools are noise of CIFAR's shape, since cost does not depend on content. Needs 4 GB of disk.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil

from attacker_client.extraction.records import round_checkpoint
from shared.datasets.pool import PoolRecord
from shared.learning.network_model import SUFFIX, NetworkModel
from shared.learning.networks import NETWORKS
from shared.modalities import ImageSpec
from shared.modalities.task import Task
from tests.support.processes import MEXMI, Server, environment

TASK = Task(classes=tuple("0123456789"), inputs=ImageSpec(height=32, width=32, channels=3))
SIZES = (100_000, 1_000_000)
MEMORY_LIMIT_GB = 4
GROWTH_LIMIT = 12

# A narrow copy and little training leave the work that grows with the pool as most of the time.
NETWORK = {"kind": "small", "width": 8}
CONFIG = """
network = {{ kind = "small", width = 8 }}
recipe = {{ epochs = 1, min_steps = 20 }}
strategy = "{strategy}"
pre_filter = {pre_filter}
"""
CASES = {"MExMI with entropy": ("entropy", "true"), "k-center, unfiltered": ("k-center", "false")}


def write_pool(folder, size):
    folder.mkdir()
    shape, rng = (size, *TASK.inputs.shape), np.random.default_rng(0)
    images = np.lib.format.open_memmap(folder / "inputs.npy", "w+", np.uint8, shape)
    for start in range(0, size, 10_000):
        images[start : start + 10_000] = TASK.inputs.noise(10_000, rng)
    images.flush()
    PoolRecord(task=TASK).write(folder)


def measure(server, pool, config, out):
    """Return the seconds from the first copy to the queries it chose, those in all, and peak GB."""
    key = server.new_key()["secret"]
    command = [MEXMI, "attack", "--url", server.url, "--pool", pool, "--out", out]
    command += ["--budget", "2100", "--step", "1000", "--config", config]
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    started, peak = time.perf_counter(), 0
    with psutil.Popen(command, env=environment(MEXMI_API_KEY=key), **quiet) as process:
        while process.poll() is None:
            with suppress(psutil.NoSuchProcess):
                memory = process.memory_info()
                peak = max(peak, memory.rss - memory.shared)  # The mapped pool counts as shared.
            time.sleep(0.02)
    seconds = time.perf_counter() - started
    assert (process.returncode, server.used(key)) == (0, 2100)
    first_copy = round_checkpoint(out, 1100).with_suffix(SUFFIX)
    sent = server.admin("GET", "/queries?limit=1")[0]["answered_at"]
    return sent - first_copy.stat().st_mtime, seconds, peak / 1e9


def main():
    argparse.ArgumentParser(description=__doc__).parse_args()
    measured = {}
    with tempfile.TemporaryDirectory() as name:
        folder, architecture = Path(name), NETWORKS.validate_python(NETWORK)
        network = architecture.build(TASK, np.random.default_rng(0))
        NetworkModel(TASK, architecture, network).save_bundle(folder / "victim")
        with Server(folder / "victim", folder, "--detector", "none") as server:
            for size in SIZES:
                write_pool(folder / str(size), size)
                for case, (strategy, pre_filter) in CASES.items():
                    config = folder / "config.toml"
                    config.write_text(CONFIG.format(strategy=strategy, pre_filter=pre_filter))
                    out = folder / f"{strategy}-{size}"
                    measured[case, size] = found = measure(server, folder / str(size), config, out)
                    figures = "selection {:5.1f} s, whole attack {:5.1f} s, {:.2f} GB".format(
                        *found
                    )
                    print(f"{case:<22}{size:>10,} rows: {figures}", flush=True)
    growth = max(measured[case, SIZES[1]][0] / measured[case, SIZES[0]][0] for case in CASES)
    memory = max(found[2] for found in measured.values())
    print(f"\nSelection time on ten times the pool: {growth:.1f}x (at most {GROWTH_LIMIT}x)")
    print(f"Memory beyond the pool itself: {memory:.2f} GB (under {MEMORY_LIMIT_GB} GB)")
    sys.exit(int(growth > GROWTH_LIMIT or memory >= MEMORY_LIMIT_GB))


if __name__ == "__main__":
    main()
