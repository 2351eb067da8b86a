"""Turn an ordinary image file into the pixels that a person sees in it."""

import io
import threading
from contextlib import nullcontext, suppress

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps, UnidentifiedImageError

from shared.errors import InputError, LimitError

MAX_PIXELS = 64_000_000
MAX_SIDE = 65_535
FORMATS = ("PNG", "JPEG", "WEBP", "BMP")

_TOO_LARGE = f"The image is over the limit of {MAX_PIXELS:,} pixels, or {MAX_SIDE:,} a side."
_PNG_START = b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR"
_SMALL_PIXELS = 64 * 64
_LARGE_PIXELS = 4_000_000
_large_decodes = threading.Semaphore(2)  # Each can take most of a gigabyte.


def is_small_png(content: bytes) -> bool:
    """Whether it decodes in about the time that handing it to another thread would take."""
    width, height = int.from_bytes(content[16:20]), int.from_bytes(content[20:24])
    is_plain = not any(name in content for name in (b"zTXt", b"iTXt", b"iCCP"))  # Compressed.
    is_one_png = content[:16] == _PNG_START and content.count(b"IHDR") == 1
    return is_one_png and is_plain and width * height <= _SMALL_PIXELS


def read_image(
    content: bytes, height: int, width: int, channels: int, crop: float | None
) -> NDArray[np.uint8]:
    """Decode, turn upright, lay over white, and crop or stretch to `[height, width, channels]`."""
    try:
        with Image.open(io.BytesIO(content), formats=FORMATS) as file:
            if file.width * file.height > MAX_PIXELS or max(file.size) > MAX_SIDE:
                raise LimitError(_TOO_LARGE)
            is_ready = file.size == (width, height) and file.mode == (
                "L" if channels == 1 else "RGB"
            )
            if is_ready and file.format == "PNG":
                pixels = file.tobytes()  # Only then is all of its metadata known.
                if not file.info:
                    return np.frombuffer(pixels, np.uint8).reshape(height, width, channels)
            # JPEG can decode at a fraction of its size, which makes large photographs cheap.
            file.draft(None, (4 * max(height, width),) * 2)
            with _large_decodes if file.width * file.height > _LARGE_PIXELS else nullcontext():
                file.load()
                with suppress(Exception):  # Viewers, too, show an image whose EXIF is damaged.
                    ImageOps.exif_transpose(file, in_place=True)
                image = _opaque(file).convert("L" if channels == 1 else "RGB")
                if crop and image.size != (width, height):
                    image = ImageOps.fit(image, (width, height), bleed=(1 - crop) / 2)
                image = image.resize((width, height), Image.Resampling.BICUBIC, reducing_gap=4)
    except LimitError:
        raise
    except Image.DecompressionBombError, Image.DecompressionBombWarning:
        raise LimitError(_TOO_LARGE) from None
    except UnidentifiedImageError:
        raise InputError("The file is not a PNG, JPEG, WebP or BMP image.") from None
    except Exception as error:  # Pillow's decoders raise many types on damaged files.
        raise InputError(f"The image is damaged: {error}.") from None
    return np.asarray(image).reshape(height, width, channels)


def _opaque(image: Image.Image) -> Image.Image:
    if image.mode.startswith("I"):
        # Pillow would clip 16-bit grey at 255 instead of scaling it.
        return Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    if image.has_transparency_data:
        layer = image if image.mode == "RGBA" else image.convert("RGBA")
        image = Image.new("RGB", image.size, "white")
        image.paste(layer, mask=layer)
    return image
