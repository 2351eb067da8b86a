"""The one file in a multipart body."""

from collections.abc import Mapping

from multipart import MultipartError, MultipartSegment, PushMultipartParser, parse_options_header

from shared.errors import InputError

MULTIPART = "multipart/form-data"
_MAX_PARTS = 16


def uploaded_file(body: bytes, headers: Mapping[str, str], part: str) -> bytes | None:
    """None if the body is not multipart."""
    content_type, options = parse_options_header(headers.get("content-type", ""))
    if content_type != MULTIPART:
        return None
    files: list[tuple[str | None, list[bytes]]] = []
    try:
        with PushMultipartParser(
            options.get("boundary", ""), max_segment_count=_MAX_PARTS
        ) as parser:
            for event in parser.parse(body):
                if isinstance(event, MultipartSegment):
                    chunks: list[bytes] = []
                    files += [] if event.filename is None else [(event.name, chunks)]
                elif event:
                    chunks.append(event)
    except MultipartError as error:
        raise InputError(f"The multipart body is malformed: {error}.") from None
    if files[1:]:
        raise InputError("Send one image a request; the V2 route takes batches.")
    if not files or files[0][0] != part:
        raise InputError(f"The request has no file part named '{part}'.")
    return b"".join(files[0][1])
