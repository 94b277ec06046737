"""The HTML report of `spid eval`: one file, with its curves and pictures inside."""

import io
from collections.abc import Iterable, Mapping, Sequence
from html import escape

from matplotlib import rc_context
from matplotlib.figure import Figure

from spid.core.arrays import Floats
from spid.core.images import data_url, image_bytes
from spid_tools.eval.evaluation import Findings

_COLOURS = ["#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000", "#999933"]
_MOST_MARKED_POINTS = 9
_STYLE = """body{font:15px/1.5 system-ui,sans-serif;max-width:72em;margin:2em auto;padding:0 1em}
table{border-collapse:collapse;margin:1em 0}td{padding:.15em 1em .15em 0;text-align:left;border-bottom:1px solid #ddd}
figure{display:inline-block;margin:.2em}img{height:160px}figcaption{font-size:13px;color:#555}"""


def plot(title: str, curves: Mapping[str, Floats]) -> str:
    """Curves, each `[point, (x, y)]`, as an SVG element. The title is "Y against X"."""
    y_name, _, x_name = title.partition(" against ")
    # Names stay text, whatever they hold, and the same curves give the same file.
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": title, "text.parse_math": False, "text.usetex": False}):
        axes = (figure := Figure((4, 4))).subplots()
        axes.set_prop_cycle(color=_COLOURS * 2, linestyle=["-"] * len(_COLOURS) + ["--"] * len(_COLOURS))
        lines = [
            axes.plot(*curve.T, marker="o" if len(curve) <= _MOST_MARKED_POINTS else "", markersize=4)[0]
            for curve in curves.values()
        ]
        axes.set(xlabel=x_name, ylabel=y_name)
        axes.update_datalim([(0, 0)], updatex=False)
        axes.legend(lines, list(curves), loc="upper left", bbox_to_anchor=(1, 1), frameon=False)
        nothing = dict.fromkeys(("Creator", "Date", "Format", "Type"))
        figure.savefig(document := io.StringIO(), format="svg", bbox_inches="tight", metadata=nothing)
    return "".join(document.getvalue().partition("<svg")[1:])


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
