"""Versioned records and atomic writes."""

import hashlib
import os
import shutil
import tomllib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO, ClassVar, Self

import numpy as np
import orjson
import xxhash
from filelock import FileLock, Timeout
from numpy.typing import NDArray
from pydantic import BaseModel

from shared.config import StrictModel, parse
from shared.errors import InputError

OWNER_ONLY = 0o600


@contextmanager
def replacing(path: Path, public: bool = False) -> Iterator[Path]:
    """Yield a scratch path that becomes `path` only once it is whole and on disk.

    Rows, models and answers all reveal training data, so only the owner can read a file that is
    not marked `public`.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f".{os.getpid()}.{path.name}")
    try:
        scratch.unlink(missing_ok=True)  # One left by a crash would keep its mode.
        scratch.touch(0o666 if public else OWNER_ONLY)
        yield scratch
        with scratch.open("rb") as written:
            os.fsync(written.fileno())
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)


def write_bytes(path: Path, content: bytes, public: bool = False) -> None:
    with replacing(path, public) as scratch:
        scratch.write_bytes(content)


def copy_file(source: Path, path: Path) -> None:
    with replacing(path) as scratch:
        shutil.copyfile(source, scratch)


def link_file(source: Path, path: Path) -> None:
    """For a large file that never changes: a second name for it, or on another disk a copy."""
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.exists() and path.samefile(source):
        return
    try:
        path.hardlink_to(source)
    except OSError:
        copy_file(source, path)


def open_to_append(path: Path) -> BinaryIO:
    """A new file is readable by its owner only."""
    path.parent.mkdir(parents=True, exist_ok=True)
    return os.fdopen(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, OWNER_ONLY), "ab")


def write_array(path: Path, array: NDArray[Any]) -> None:
    with replacing(path) as scratch:
        np.save(scratch, array, allow_pickle=False)


def read_array(path: Path) -> NDArray[Any]:
    """Map a `.npy` file, so that only the rows in use take memory."""
    try:
        return np.asarray(np.load(path, mmap_mode="r", allow_pickle=False))
    except (ValueError, EOFError) as error:
        raise InputError(f"{path} is damaged: {error}") from None


def read_text(path: Path) -> str:
    try:
        return path.read_text("utf-8-sig")
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text; save it as UTF-8.") from None


def read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(read_text(path))
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"{path} is not valid TOML: {error}.") from None


def as_text(cell: str) -> str:
    """Mark what a spreadsheet would run as a formula."""
    return f"'{cell}" if cell.lstrip().startswith(("=", "+", "-", "@")) else cell


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def content_key(*parts: BaseModel | NDArray[Any] | str | float | None) -> str:
    """A name for whatever these parts produce, for caching it."""
    digest = xxhash.xxh3_128()
    for part in parts:
        if isinstance(part, np.ndarray):
            digest.update(np.ascontiguousarray(part).data)
        else:
            digest.update(
                (part.model_dump_json() if isinstance(part, BaseModel) else repr(part)).encode()
            )
        digest.update(b"\0")
    return digest.hexdigest()[:20]


@contextmanager
def sole_use(folder: Path) -> Iterator[None]:
    """Create `folder` and keep other runs out of it."""
    folder.mkdir(parents=True, exist_ok=True)
    try:
        held = FileLock(folder / ".lock").acquire(timeout=0)
    except Timeout:
        raise InputError(f"Another run is using {folder}.") from None
    with held:
        yield


class Record(StrictModel):
    """The JSON file that describes a folder. It is written last, so it marks the folder whole."""

    filename: ClassVar[str]
    describes: ClassVar[str]
    public: ClassVar[bool] = False
    """Whether it holds nothing of any row, and is meant to be passed on."""

    format: int = 1

    @classmethod
    def exists(cls, folder: Path) -> bool:
        return (folder / cls.filename).is_file()

    @classmethod
    def content_of(cls, folder: Path) -> Any:
        path = folder / cls.filename
        if not path.is_file():
            reason = f"it has no {cls.filename}" if folder.exists() else "it does not exist"
            raise InputError(f"{folder} is not {cls.describes}: {reason}.")
        try:
            content = orjson.loads(path.read_bytes())
        except orjson.JSONDecodeError as error:
            raise InputError(f"{path} is not valid JSON: {error}.") from None
        known = cls.model_fields["format"].default
        if isinstance(content, dict) and content.get("format") != known:
            raise InputError(
                f"{path} has format {content.get('format')}, and this version reads format {known}."
            )
        return content

    @classmethod
    def read(cls, folder: Path) -> Self:
        return parse(cls, cls.content_of(folder), str(folder / cls.filename))

    def write(self, folder: Path) -> None:
        write_bytes(folder / self.filename, self.model_dump_json(indent=1).encode(), self.public)
