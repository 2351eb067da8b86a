"""Where and at what precision networks run."""

import os
import platform
from contextlib import AbstractContextManager
from functools import cache

import torch

from shared.config import StrictModel


class Hardware(StrictModel):
    """Figures repeat exactly only when all of this is equal."""

    processor: str
    threads: int
    precision: str
    torch: str


@cache
def device() -> torch.device:
    if not torch.cuda.is_available():
        return torch.device("cpu")
    # Without these, cuDNN and cuBLAS choose kernels whose results vary from run to run.
    os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
    torch.use_deterministic_algorithms(True, warn_only=True)
    return torch.device("cuda")


@cache
def has_bfloat16() -> bool:
    """Only native support counts: emulated bfloat16 is slower than float32."""
    if device().type == "cuda":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    capabilities = torch.cpu.get_capabilities()
    return bool(capabilities.get("avx512_bf16") or capabilities.get("amx_bf16"))


def fast_precision() -> AbstractContextManager[object]:
    return torch.autocast(device().type, torch.bfloat16, enabled=has_bfloat16())


def describe() -> Hardware:
    cpu = torch.cpu.get_capabilities().get("cpu_name") or platform.machine()
    return Hardware(
        processor=torch.cuda.get_device_name() if device().type == "cuda" else cpu,
        threads=torch.get_num_threads(),
        precision="bfloat16" if has_bfloat16() else "float32",
        torch=torch.__version__,
    )
