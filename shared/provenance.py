"""Which code made a result. Caches are keyed by it, so that none outlives a change."""

from functools import cache
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType

from shared.config import StrictModel
from shared.files import content_key

LIBRARIES = (
    "matplotlib",
    "mlxtend",
    "numpy",
    "onnx",
    "onnxruntime",
    "onnxscript",
    "pillow",
    "pyarrow",
    "scikit-learn",
    "scipy",
    "skops",
    "timm",
    "tokenizers",
    "torch",
    "torchvision",
    "transformers",
)
"""Those that compute, or that ship data."""

_PRESENTATION = {"cli", "report"}
"""These parts of `mexmi_lab` show results and change none."""


@cache
def library_versions() -> dict[str, str]:
    return {name: version(name) for name in LIBRARIES}


class Provenance(StrictModel):
    code: str
    """The digest of the source and of these versions."""
    libraries: dict[str, str]


def provenance() -> Provenance:
    return Provenance(code=lab_digest(), libraries=library_versions())


def lab_digest(*plug_ins: str) -> str:
    return code_digest("victim_service", "attacker_client", "mexmi_lab", *plug_ins)


def code_digest(*packages: str) -> str:
    """Of these packages' source, with `shared` and the versions of the libraries."""
    sources = map(_source_digest, sorted({"shared", *packages}))
    return content_key(repr(library_versions()), *sources)


@cache
def _source_digest(package: str) -> str:
    spec = find_spec(package)
    assert spec is not None
    files = {}
    if spec.submodule_search_locations is None:
        files[package] = Path(str(spec.origin))
    for folder in map(Path, spec.submodule_search_locations or ()):
        for file in folder.rglob("*.py"):
            name = file.relative_to(folder)
            if not (package == "mexmi_lab" and name.parts[0] in _PRESENTATION):
                files[name.as_posix()] = file
    return content_key(*(repr((name, files[name].read_bytes())) for name in sorted(files)))


def package_of(setting: object) -> str:
    """Where a perturbation, detector or strategy comes from, which may be a plug-in."""
    return type(setting).__module__.partition(".")[0]


def file_code_digest(module: ModuleType) -> str:
    """For costly results that one module makes, and that other changes need not invalidate."""
    return content_key(repr(library_versions()), repr(Path(str(module.__file__)).read_bytes()))
