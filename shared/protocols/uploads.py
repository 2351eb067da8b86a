"""The one file in a multipart body."""

from collections.abc import Mapping

from python_multipart.exceptions import FormParserError
from python_multipart.multipart import File, FormParser, parse_options_header

from shared.errors import InputError

MULTIPART = "multipart/form-data"
_MAX_PARTS = 16


def uploaded_file(body: bytes, headers: Mapping[str, str], part: str) -> bytes | None:
    """None if the body is not multipart."""
    content_type, options = parse_options_header(headers.get("content-type"))
    if content_type.lower() != MULTIPART.encode():
        return None
    files: list[File] = []

    def keep(file: File) -> None:
        if files:
            raise InputError("Send one image a request; the V2 route takes batches.")
        files.append(file)

    try:
        # The body is already in memory, so no upload is spooled to disk.
        limits = {"MAX_MEMORY_FILE_SIZE": len(body), "MAX_FIELDS": _MAX_PARTS}
        parser = FormParser(MULTIPART, None, keep, boundary=options.get(b"boundary"), config=limits)
        parser.write(body)
        parser.finalize()
    except FormParserError as error:
        raise InputError(f"The multipart body is malformed: {error}.") from None
    if not files or files[0].field_name != part.encode():
        raise InputError(f"The request has no file part named '{part}'.")
    files[0].file_object.seek(0)
    return files[0].file_object.read()
