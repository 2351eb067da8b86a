"""`init` and `prepare` on a table of a million rows, beside PyArrow's own time to read it.

Start-up is the same command's time on the first 30,000 rows, with all that `prepare` trains.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow.csv

sys.path.insert(0, str(Path(__file__).parents[1]))  # Opacus installs a `benchmarks` of its own.

from benchmarks.runs import conclude
from tests.support.processes import MEXMI, environment

ROWS, FEW = 1_000_000, 30_000


def table():
    rng = np.random.default_rng(0)
    numbers = {f"n{n}": rng.normal(50, 20, ROWS).round(n % 3) for n in range(6)}
    kinds = {
        f"c{n}": np.char.add("kind-", rng.integers(5 + 4 * n, size=ROWS).astype(str))
        for n in range(8)
    }
    return pd.DataFrame(numbers | kinds).assign(label=np.where(numbers["n0"] > 50, "high", "low"))


def cost(folder, *arguments):
    """Seconds of the processor, and the peak in gigabytes."""
    process = subprocess.Popen(
        [MEXMI, *arguments], cwd=folder, env=environment(), stdout=subprocess.DEVNULL
    )
    _, process.returncode, usage = os.wait4(process.pid, 0)
    assert process.returncode == 0
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1e6


def main():
    frame, found = table(), {}
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for rows in (FEW, ROWS):
            frame[:rows].to_csv(folder / "rows.csv", index=False)
            found["init", rows] = cost(folder, "init", "rows.csv", "--out", f"{rows}.toml")
            found["prepare", rows] = cost(folder, "prepare", f"{FEW}.toml", "--out", str(rows))
        started = time.process_time()
        pyarrow.csv.read_csv(folder / "rows.csv")
        reading = time.process_time() - started
    print(f"PyArrow: {reading:.2f} s")
    verdicts = []
    for command in ("init", "prepare"):
        (start_up, _), (seconds, gigabytes) = found[command, FEW], found[command, ROWS]
        print(f"{command}: {seconds:.1f} s, of which start-up {start_up:.1f}; {gigabytes:.1f} GB")
        ratio = (seconds - start_up) / reading
        verdicts.append((f"{command}, over PyArrow (at most 3)", f"{ratio:.1f}x", ratio <= 3))
    conclude(verdicts)


if __name__ == "__main__":
    main()
