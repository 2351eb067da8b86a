"""What a model's owner says about it, where its file does not."""

from shared.datasets import ReadOptions
from shared.errors import InputError
from shared.protocols.io_spec import IoSpec


class ImportOptions(IoSpec):
    classes: tuple[str, ...] | None = None
    size: tuple[int, int] | None = None
    mirror: bool = False
    preflight: bool = True
    reading: ReadOptions = ReadOptions()

    def classes_or(self, own: tuple[str, ...] | None) -> tuple[str, ...]:
        if not (classes := self.classes or own):
            raise InputError(
                "The model does not name its classes; list them, in its order, with --classes."
            )
        if len(classes) < 2 or len(set(classes)) < len(classes):
            raise InputError("There must be two or more classes, each with a name of its own.")
        return classes
