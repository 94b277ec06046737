"""Reads image files."""

import struct
import warnings
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError
from pillow_heif import register_heif_opener

from spid.core.errors import InputError

MOST_PIXELS = 64_000_000
_FORMATS = ("PNG", "JPEG", "WEBP", "BMP", "GIF", "TIFF", "PPM", "AVIF", "HEIF", "JPEG2000", "TGA")
_SUFFIXES = "png jpg jpeg jpe jfif webp bmp gif tif tiff pbm pgm ppm pnm avif heic heif hif jp2 tga"
IMAGE_SUFFIXES = {f".{suffix}" for suffix in _SUFFIXES.split()}
_SUBFILE_TYPE, _REDUCED = 254, 1  # a TIFF tag, and its bit for a preview

register_heif_opener()


def refuse_oversize(path: Path, width: int, height: int) -> None:
    """Raise if a picture of this file is too large to decode."""
    if width * height > MOST_PIXELS:
        raise InputError(f"{path}: over the limit of {MOST_PIXELS // 10**6} megapixels; make it smaller")


def _refuse_cut_boxes(path: Path) -> None:
    """libheif would leave black the tiles that lie past the end of the file."""
    size, start = path.stat().st_size, 0
    with path.open("rb") as file:
        while len(header := file.read(16)) == 16:
            length, kind, long_length = struct.unpack(">I4sQ", header)
            length = long_length if length == 1 else length
            start += max(length or size - start, 8)  # 0 is up to the end
            if kind == b"mdat" and start > size:
                raise EOFError(f"{start - size} bytes are missing")
            file.seek(min(start, size))


def _upright_rgb(image: Image.Image) -> Image.Image:
    ImageOps.exif_transpose(image, in_place=True)
    if image.mode.startswith("I"):
        return Image.fromarray(np.rint(np.asarray(image).clip(0, 65535) / 257).astype(np.uint8)).convert("RGB")
    if image.has_transparency_data:
        layer, paper = image.convert("RGBA"), Image.new("RGB", image.size, "white")
        paper.paste(layer, mask=layer)
        return paper
    return image.convert("RGB")


def read_image(path: Path, enough: int | None = None) -> Image.Image | None:
    """An image, upright and in RGB, or `None` if the file is no still image. It may shrink to `enough` pixels."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # about sizes, which are refused here, and about harmless metadata
            Image.init()
            with Image.open(path, formats=[name for name in _FORMATS if name in Image.OPEN]) as image:
                refuse_oversize(path, *image.size)
                if image.mode == "F":
                    raise InputError(f"{path}: floating-point pixels have no set white; save it with 8 or 16 bits")
                if image.format == "TIFF" and image.getexif().get(_SUBFILE_TYPE, 0) & _REDUCED:
                    raise InputError(f"{path}: only a preview can be read, as of a raw photo; export it as JPEG or PNG")
                if image.format == "HEIF":
                    _refuse_cut_boxes(path)
                if not (image.format == "GIF" and getattr(image, "is_animated", False)):
                    image.draft(None, (enough, enough) if enough else None)
                    return _upright_rgb(image)
    except UnidentifiedImageError:
        pass
    except Image.DecompressionBombError:
        refuse_oversize(path, MOST_PIXELS, 2)
    except InputError:
        raise
    except Exception as error:  # the decoders' errors share no base class
        reason = getattr(error, "strerror", None) or f"the image is damaged or cut short ({str(error).strip()})"
        raise InputError(f"{path}: {reason}; check the file") from None
    return None
