"""Where and at what precision networks run."""

import os
import platform
import re
import warnings
from contextlib import AbstractContextManager
from functools import cache

import torch

from shared.config import StrictModel
from shared.errors import InputError
from shared.progress import notify

_DEVICE_VARIABLE = "MEXMI_DEVICE"


class Hardware(StrictModel):
    """Figures repeat exactly only when all of this is equal."""

    processor: str
    threads: int
    precision: str
    torch: str


def choose_device(name: str) -> None:
    """For this process and those that it starts. Raises if the device cannot be used."""
    os.environ[_DEVICE_VARIABLE] = name
    device()


def device() -> torch.device:
    return _device(os.environ.get(_DEVICE_VARIABLE) or "auto")


@cache
def _device(name: str) -> torch.device:
    if not re.fullmatch(r"auto|cpu|cuda(:\d+)?", name):
        raise InputError(f"The device must be auto, cpu, cuda or cuda:NUMBER, not {name!r:.40}.")
    if name == "cpu":
        return torch.device("cpu")
    # Without these, cuDNN and cuBLAS choose kernels whose results vary from run to run.
    os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
    with warnings.catch_warnings(action="ignore"):
        if name == "auto" and not torch.cuda.is_available():
            return torch.device("cpu")
        card = torch.device("cuda" if name == "auto" else name)
        problem = _problem_with(card)
    if problem is None:
        torch.use_deterministic_algorithms(True, warn_only=True)
        # With `warn_only`, these would stay in use, and their gradients vary too.
        torch.backends.cuda.enable_cudnn_sdp(False)
        torch.backends.cuda.enable_flash_sdp(False)
        torch.backends.cuda.enable_mem_efficient_sdp(False)
        return card
    if name != "auto":
        raise InputError(f"The device {name} cannot be used ({problem}); pass --device cpu.")
    notify(f"The graphics card cannot be used ({problem}), so this runs on the processor.")
    return torch.device("cpu")


def _problem_with(card: torch.device) -> str | None:
    """Torch lists a card that it has no kernels for, so only running some shows if it works."""
    try:
        ones = torch.ones(1, 1, 3, 3, device=card)
        torch.nn.functional.conv2d(ones, ones).relu().item()
    except (RuntimeError, AssertionError) as error:  # A build without CUDA raises the latter.
        return str(error).strip().partition("\n")[0].partition(". ")[0].rstrip(".")
    return None


def has_bfloat16() -> bool:
    return _has_bfloat16(device())


@cache
def _has_bfloat16(where: torch.device) -> bool:
    """Only native support counts: emulated bfloat16 is slower than float32."""
    if where.type == "cuda":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    capabilities = torch.cpu.get_capabilities()
    # oneDNN may have been limited to older instructions than the processor has.
    return bool(
        (capabilities.get("avx512_bf16") or capabilities.get("amx_bf16"))
        and torch.ops.mkldnn._is_mkldnn_bf16_supported()
    )


def fast_precision() -> AbstractContextManager[object]:
    return torch.autocast(device().type, torch.bfloat16, enabled=has_bfloat16())


def describe() -> Hardware:
    cpu = torch.cpu.get_capabilities().get("cpu_name") or platform.machine()
    return Hardware(
        processor=torch.cuda.get_device_name(device()) if device().type == "cuda" else cpu,
        threads=torch.get_num_threads(),
        precision="bfloat16" if has_bfloat16() else "float32",
        torch=torch.__version__,
    )
