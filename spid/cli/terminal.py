"""Shows pictures in a terminal, two pixels to a character."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import numpy as np
from PIL import Image
from rich.color import Color
from rich.console import Group
from rich.live import Live
from rich.segment import Segment, Segments
from rich.style import Style
from rich.text import Text

from spid.core.arrays import Bytes


@contextmanager
def live_picture() -> Iterator[Callable[[Bytes, str], None]]:
    """Gives a function that replaces the picture and its caption."""
    with Live(auto_refresh=False) as live:

        def draw(image: Bytes, caption: str) -> None:
            height, width = image.shape[:2]
            zoom = min(live.console.width / width, (2 * live.console.height - 6) / height)
            size = max(int(width * zoom), 2), max(int(height * zoom) // 2 * 2, 2)
            rows = np.asarray(Image.fromarray(image).convert("RGB").resize(size)).tolist()
            segments = []
            for upper, lower in zip(rows[::2], rows[1::2], strict=True):
                for over, under in zip(upper, lower, strict=True):
                    segments.append(Segment("▀", Style.from_color(Color.from_rgb(*over), Color.from_rgb(*under))))
                segments.append(Segment.line())
            live.update(Group(Segments(segments), Text(caption)), refresh=True)

        yield draw
