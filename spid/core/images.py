"""Pictures as image files."""

import base64
import io

from PIL import Image

from spid.core.arrays import Bytes


def image_bytes(image: Bytes, kind: str = "PNG") -> bytes:
    """A picture as a PNG or JPEG file."""
    buffer = io.BytesIO()
    Image.fromarray(image).save(buffer, kind, compress_level=1, quality=92)
    return buffer.getvalue()


def data_url(png: bytes) -> str:
    """A PNG file as an address that a page can show."""
    return f"data:image/png;base64,{base64.b64encode(png).decode()}"
