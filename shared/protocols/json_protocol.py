"""Every protocol but V2: where rows go in a request, and where answers lie in the reply."""

import base64
from collections.abc import Iterator
from functools import reduce
from operator import getitem
from typing import Any

import numpy as np
import orjson

from shared.errors import InputError, IoSpecError
from shared.modalities import ImageSpec, Inputs, TableSpec
from shared.modalities.task import Task
from shared.protocols.answers import Answers
from shared.protocols.io_spec import ProtocolName, RowForm, Wire
from shared.protocols.replies import ReplyReader

ROW, ROWS, FILE, BYTES = "$row", "$rows", "$file", "$bytes"
COLUMNS, CLASSES = "$columns", "$classes"


def _preset(protocol: ProtocolName, task: Task) -> tuple[Any, RowForm | None, str]:
    """The request, the form of a row, and the way to the answers."""
    spec = task.inputs
    is_table, is_image = isinstance(spec, TableSpec), isinstance(spec, ImageSpec)
    if protocol == "modelarts":
        return (
            (FILE, None, "")
            if is_image
            else ({"data": {"req_data": ROWS}}, "record", "data.resp_data")
        )
    if protocol == "instances":
        has_text = isinstance(spec, TableSpec) and any(c.kind == "category" for c in spec.columns)
        return {"instances": ROWS}, "record" if has_text else "list", "predictions"
    if protocol == "mlflow":
        frame = {"dataframe_split": {"columns": COLUMNS, "data": ROWS}}
        return frame if is_table else {"inputs": ROWS}, "list", "predictions"
    if protocol == "huggingface":  # Without top_k, it gives only the best class.
        return {"inputs": ROW, "parameters": {"top_k": CLASSES}}, "base64" if is_image else None, ""
    return (FILE, None, "") if is_image else (ROW if is_table else {"text": ROW}, None, "")


class JsonProtocol:
    def __init__(self, protocol: ProtocolName, task: Task) -> None:
        self._task, self._wire = task, task.wire or Wire()
        request, row, answers = _preset(protocol, task)
        self._name, self.request = protocol, _template(self._wire.request) or request
        self._row = self._wire.row or row
        self._path = [*filter(None, (self._wire.answers or answers).split("."))]
        self._reader = ReplyReader(task.classes, self._wire)
        places = [each for each in _leaves(self.request) if each[1] in (ROW, ROWS, FILE, BYTES)]
        if len(places) != 1:
            raise IoSpecError(
                f'--request must hold "{ROWS}" or "{ROW}" once, or be {FILE} or {BYTES}.'
            )
        ((self._way_to_rows, place),) = places
        self.takes_batches = place == ROWS

    def write(self, inputs: Inputs, ask_for_scores: bool = False) -> dict[str, Any]:
        """As httpx's arguments."""
        spec = self._task.inputs
        if self.request in (FILE, BYTES):
            if not spec.travels_as_file:
                raise IoSpecError(f"{self.request} is for images.")
            upload = spec.to_upload(inputs[0])
            if self.request == BYTES:
                return {"content": upload.content}
            return {"files": {self._wire.file_part: (f"input{upload.suffix}", upload.content)}}
        rows = self._rows(inputs)
        names = [column.name for column in spec.columns] if isinstance(spec, TableSpec) else []
        values = {ROWS: rows, ROW: rows[0], COLUMNS: names, CLASSES: len(self._task.classes)}
        body = _filled(self.request, values)
        return {
            "json": body | {"params": {"predict_method": "predict_proba"}}
            if ask_for_scores
            else body
        }

    def rows_in(self, request: Any) -> Any:
        """What stands in a client's request where the template has its row or rows."""
        try:
            return reduce(getitem, self._way_to_rows, request)
        except LookupError, TypeError:
            raise InputError(
                f"The request has no '{'.'.join(map(str, self._way_to_rows))}'."
            ) from None

    def read(self, content: Any, rows: int) -> Answers:
        places = self.places_in([content], rows, self.takes_batches)
        return Answers.join([self._reader.read(holder[at]) for holder, at in places])

    def places_in(self, reply: list[Any], rows: int, is_batch: bool) -> list[tuple[Any, Any]]:
        """Where each input's answer lies, as its holder and its key. `reply` holds the content."""
        holder: Any = reply
        at: int | str = 0
        for step in self._path:
            holder = holder[at]
            try:
                at = int(step) if isinstance(holder, list) else step
                holder[at]
            except LookupError, TypeError, ValueError:
                raise IoSpecError(
                    f"it has no '{step}' in {_outline(holder)}; check --protocol, or say where "
                    "its answers lie with --answers"
                ) from None
        if not is_batch:
            return [(holder, at)]
        if isinstance(content := holder[at], dict) and len(content) == 1:
            (content,) = content.values()
        if not isinstance(content, list) or len(content) != rows:
            raise IoSpecError(
                f"{_outline(content)} is no list of {rows} answers; "
                "say where that lies with --answers"
            )
        return [(content, row) for row in range(rows)]

    def _rows(self, inputs: Inputs) -> list[Any]:
        spec = self._task.inputs
        if isinstance(spec, TableSpec):
            records = [spec.to_record(row) for row in inputs]
            for name in spec.coded_columns if self._name != "modelarts" else ():
                for record in records:
                    record[name] = record[name] and int(record[name])
            return [list(r.values()) for r in records] if self._row == "list" else records
        if not isinstance(spec, ImageSpec):
            return [spec.to_record(text) if self._row == "record" else text for text in inputs]
        if self._row != "base64":
            (pixels,) = spec.to_tensors(inputs, [], self._wire).values()
            return list(np.asarray(pixels).tolist())
        files = [base64.b64encode(spec.to_upload(row).content).decode() for row in inputs]
        return [{"b64": file} for file in files] if self._name == "instances" else files


def _template(stated: str | None) -> Any:
    if stated is None or stated in (ROW, ROWS, FILE, BYTES):
        return stated
    try:
        return orjson.loads(stated)
    except orjson.JSONDecodeError as error:
        raise IoSpecError(
            f'--request must be JSON, such as {{"features": "{ROW}"}}: {error}.'
        ) from None


def _leaves(template: Any, way: tuple[Any, ...] = ()) -> Iterator[tuple[tuple[Any, ...], Any]]:
    if not isinstance(template, dict | list):
        yield way, template
        return
    for step, part in template.items() if isinstance(template, dict) else enumerate(template):
        yield from _leaves(part, (*way, step))


def _filled(template: Any, values: dict[str, Any]) -> Any:
    if isinstance(template, dict):
        return {name: _filled(part, values) for name, part in template.items()}
    if isinstance(template, list):
        return [_filled(part, values) for part in template]
    return values.get(template, template)


def _outline(content: Any) -> str:
    if isinstance(content, dict):
        return "{" + ", ".join(f"{name!r:.40}" for name in list(content)[:10]) + "}"
    return f"a list of {len(content)}" if isinstance(content, list) else f"{content!r:.40}"
