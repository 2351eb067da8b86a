"""Caches are keyed by what really made them."""

import shutil
import subprocess
import sys
from pathlib import Path

from tests.support.processes import environment

ROOT = Path(__file__).parents[2]
PRINT_DIGEST = "from shared.provenance import lab_digest; print(lab_digest('plug_in'))"


def test_the_digest_follows_the_code_that_computes_and_no_other(tmp_path):
    for package in ("shared", "victim_service", "attacker_client", "mexmi_lab"):
        shutil.copytree(ROOT / package, tmp_path / package, ignore=lambda *_: ["__pycache__"])
    (tmp_path / "plug_in.py").touch()

    def digest_after_editing(file):
        with (tmp_path / file).open("a") as source:
            source.write("EDITED = True\n")
        command = [sys.executable, "-c", PRINT_DIGEST]
        return subprocess.check_output(command, cwd=tmp_path, env=environment())

    files = [
        "shared/learning/recipes.py",
        "victim_service/policy/noise.py",
        "attacker_client/extraction/loop.py",
        "mexmi_lab/scoring/referee.py",
        "plug_in.py",
    ]
    digests = [digest_after_editing(file) for file in files]
    assert len(set(digests)) == len(files)
    assert digest_after_editing("mexmi_lab/report/summary.py") == digests[-1]
