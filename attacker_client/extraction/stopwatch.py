"""An attack's running time, kept across interruptions."""

from collections.abc import Callable
from pathlib import Path
from typing import ClassVar

from shared.files import Record


class Laps(Record):
    filename: ClassVar[str] = "laps.json"
    describes: ClassVar[str] = "an attack's folder"

    seconds: dict[str, float]


class Stopwatch:
    def __init__(self, folder: Path, clock: Callable[[], float]) -> None:
        self._clock = clock
        self._folder = folder
        self._laps = dict(Laps.read(folder).seconds) if Laps.exists(folder) else {}
        self._since = self._clock()

    def lap(self, name: str) -> float:
        """Seconds from the run's start to this point. A point reached before keeps its time."""
        now = self._clock()
        if name not in self._laps:
            self._laps[name] = max(self._laps.values(), default=0) + now - self._since
            Laps(seconds=self._laps).write(self._folder)
        self._since = now
        return self._laps[name]
