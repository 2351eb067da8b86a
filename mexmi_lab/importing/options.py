"""What a model's owner says about it, where its file does not."""

from collections.abc import Mapping
from typing import Any, ClassVar

from shared.config import parse
from shared.datasets import ReadOptions
from shared.errors import InputError
from shared.files import Record
from shared.protocols.io_spec import IoSpec


class ImportOptions(IoSpec):
    classes: tuple[str, ...] | None = None
    size: tuple[int, int] | None = None
    mirror: bool = False
    preflight: bool = True
    reading: ReadOptions = ReadOptions()

    @classmethod
    def of(cls, stated: Mapping[str, Any]) -> ImportOptions:
        """From the options as `init` takes them too, with those about the data among the rest."""
        own = {name: value for name, value in stated.items() if name in cls.model_fields}
        flat = {name: value for name, value in stated.items() if name in ReadOptions.model_fields}
        unknown = {n: v for n, v in stated.items() if n not in own and n not in flat}
        reading = dict(stated.get("reading", {})) | {n: v for n, v in flat.items() if n not in own}
        return parse(cls, own | unknown | {"reading": reading}, "The options")

    def classes_or(self, own: tuple[str, ...] | None) -> tuple[str, ...]:
        if not (classes := self.classes or own):
            raise InputError(
                "The model does not name its classes; list them, in its order, with --classes."
            )
        if len(classes) < 2 or len(set(classes)) < len(classes):
            raise InputError("There must be two or more classes, each with a name of its own.")
        return classes


class ImportNotes(Record):
    """Lies in a bundle, so that `init` need not be told again how to read the data."""

    filename: ClassVar[str] = "import.json"
    describes: ClassVar[str] = "an imported bundle"

    reading: dict[str, Any]
