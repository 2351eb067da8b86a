"""A graphics card that torch lists but cannot use."""

import subprocess
import sys

from tests.support.processes import assert_one_sentence, environment, mexmi

LISTED_BUT_UNUSABLE = """
import torch
from shared.learning.hardware import device
from shared.progress import show_progress
torch.cuda.is_available = lambda: True
show_progress()
print(device())
"""


def test_the_run_goes_on_without_it_and_says_so():
    command, variables = [sys.executable, "-c", LISTED_BUT_UNUSABLE], {"CUDA_VISIBLE_DEVICES": ""}
    done = subprocess.run(command, env=environment(**variables), capture_output=True, text=True)
    assert done.stdout == "cpu\n"
    assert "so this runs on the processor" in done.stderr


def test_asking_for_it_is_an_error(tmp_path):
    arguments = ["prepare", "demo", "--out", tmp_path, "--device", "cuda"]
    done = mexmi(*arguments, check=False, CUDA_VISIBLE_DEVICES="")
    assert_one_sentence(done, 2, "pass --device cpu")
