"""The HTML report of `spid eval`: one file, with its curves and pictures inside."""

from collections.abc import Iterable, Mapping, Sequence
from html import escape

import numpy as np

from spid.core.arrays import Floats
from spid.core.images import data_url, image_bytes
from spid_tools.eval.evaluation import Findings

_COLOURS = "#0072b2 #d55e00 #009e73 #cc79a7 #e69f00 #56b4e9 #000000 #999933".split()  # noqa: SIM905
_SIDE, _MARGIN = 300, 52
_STYLE = """body{font:15px/1.5 system-ui,sans-serif;max-width:72em;margin:2em auto;padding:0 1em}
table{border-collapse:collapse;margin:1em 0}td{padding:.15em 1em .15em 0;text-align:left;border-bottom:1px solid #ddd}
figure{display:inline-block;margin:.2em}img{height:160px}figcaption{font-size:13px;color:#555}"""


def plot(title: str, curves: Mapping[str, Floats]) -> str:
    """Curves, each `[point, (x, y)]`, as SVG. The title is "Y against X"."""
    points = np.concatenate(list(curves.values()))
    low, high = np.array([points[:, 0].min(), 0]), points.max(axis=0) + 1e-9
    y_name, _, x_name = map(escape, title.partition(" against "))
    foot, middle = 10 + _SIDE, _MARGIN + _SIDE / 2
    parts = [
        f'<rect width="100%" height="100%" fill="white"/>'
        f'<rect x="{_MARGIN}" y="10" width="{_SIDE}" height="{_SIDE}" fill="none" stroke="#999"/>'
        f'<text x="{middle}" y="{foot + 36}" text-anchor="middle">{x_name}</text>'
        f'<text transform="translate(12 {10 + _SIDE / 2}) rotate(-90)" text-anchor="middle">{y_name}</text>'
    ]
    for share in np.linspace(0, 1, 5):
        x, y = low + share * (high - low)
        parts.append(f'<text x="{_MARGIN + share * _SIDE}" y="{foot + 16}" text-anchor="middle">{x:.3g}</text>')
        parts.append(f'<text x="{_MARGIN - 4}" y="{foot - share * _SIDE + 4}" text-anchor="end">{y:.2f}</text>')
    for number, (name, curve) in enumerate(curves.items()):
        spots = (curve - low) / (high - low) * [_SIDE, -_SIDE] + [_MARGIN, foot]
        colour, dashes = _COLOURS[number % len(_COLOURS)], "5 3" if number >= len(_COLOURS) else "none"
        line, pen = " ".join(f"{x:.1f},{y:.1f}" for x, y in spots), f'stroke="{colour}" stroke-dasharray="{dashes}"'
        parts.append(f'<polyline points="{line}" fill="none" {pen} stroke-width="1.5"/>')
        parts += [f'<circle cx="{x:.1f}" cy="{y:.1f}" r="3" fill="{colour}"/>' for x, y in spots if len(spots) < 10]
        left, top = _MARGIN + _SIDE + 12, 20 + 17 * number
        parts.append(f'<path d="M{left} {top}h18" {pen}/><text x="{left + 24}" y="{top + 4}">{escape(name)}</text>')
    size = f'width="{_MARGIN + _SIDE + 50 + 7 * max(map(len, curves))}" height="{foot + 46}"'
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="12">{"".join(parts)}</svg>'
    )


def _table(rows: Iterable[Sequence[object]]) -> str:
    cells = ("".join(f"<td>{escape(str(cell))}" for cell in row) for row in rows)
    return f"<table>{''.join(f'<tr>{row}' for row in cells)}</table>"


def draw_page(settings: Mapping[str, object], sections: Sequence[tuple[str, str, Findings]]) -> str:
    """The report on these studies, each with its name and description."""
    parts = [
        f'<!doctype html><html lang="en"><meta charset="utf-8"><title>spid evaluation</title><style>{_STYLE}</style>',
        "<h1>spid evaluation</h1><p>The rig is modelled. Intervals are 95%. The pictures keep their data sets' terms.",
        _table(settings.items()),
    ]
    for name, description, findings in sections:
        parts.append(f"<h2>{escape(name)}</h2><p>{escape(description)}")
        parts.append(
            _table(
                (key, f["value"], f"{f['low']} to {f['high']}", *(f"{f[noun]} {noun}" for noun in list(f)[3:]))
                for key, f in findings.figures.items()
            )
        )
        parts += [plot(title, curves) for title, curves in findings.curves.items()]
        for row in findings.galleries:
            parts.append("<div>")
            for caption, picture in row.items():
                source, text = data_url(image_bytes(picture)), escape(caption.replace("_", " "))
                parts.append(f'<figure><img src="{source}" alt="{text}"><figcaption>{text}</figcaption></figure>')
            parts.append("</div>")
    return "\n".join(parts)
