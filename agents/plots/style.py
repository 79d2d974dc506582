"""The style that all figures share, and their output to files, pyplot and notebooks."""

import base64
import io
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from agents.storage import files

type PlotFunction[Subject] = Callable[[Figure, Subject], None]

BLUE, ORANGE, GRAY = "#0b5394", "#d55e00", "#8a8a8a"

_COLORS = (BLUE, ORANGE, "#009e73", "#000000", "#cc79a7", "#56a0d9", "#9a7400")
_LINE_STYLES = ("-", "--", "-.", ":")
_MARKERS = "os^DvPX<>*hpd"


def get_line_style(index: int) -> dict[str, Any]:
    """Return the `plot` arguments of series `index`. Series stay distinct in grayscale."""
    return {
        "color": _COLORS[index % len(_COLORS)],
        "linestyle": _LINE_STYLES[index % len(_LINE_STYLES)],
        "marker": _MARKERS[index % len(_MARKERS)],
        "markersize": 5,
        "markevery": (0.03 * (index % 5), 0.15),
    }


def escape_mathtext(text: str) -> str:
    """Escape dollar signs, which Matplotlib would parse as mathtext delimiters."""
    return text.replace("$", r"\$")


def label_axes(axes: Axes, x_label: str, y_label: str) -> None:
    """Set the axis labels, and apply the shared grid and spine style."""
    axes.set(xlabel=x_label, ylabel=y_label)
    axes.grid(color="0.9")
    axes.set_axisbelow(True)
    axes.spines[["top", "right"]].set_visible(False)


class _PublicationFigure(Figure):
    """Embeds TrueType fonts in PDF and PostScript files, since publishers reject Type 3 fonts."""

    def savefig(self, *args: Any, **kwargs: Any) -> None:
        with matplotlib.rc_context({"pdf.fonttype": 42, "ps.fonttype": 42}):
            super().savefig(*args, **kwargs)


def save_figure(paths: Iterable[Path], plot: Callable[..., None], *arguments: object) -> None:
    """Call `plot(figure, *arguments)` on a new figure, and write it to each of `paths`."""
    figure = _PublicationFigure(layout="constrained")
    plot(figure, *arguments)
    for path in paths:
        with files.write_atomically(path) as temporary_path:
            figure.savefig(temporary_path, dpi=130)
        figure.set_layout_engine("none")  # Later files reuse the computed layout.


def create_figure[Subject](plot: PlotFunction[Subject], subject: Subject) -> Figure:
    """Plot `subject` on a new pyplot figure, which the user can show or modify."""
    from matplotlib import pyplot

    figure = pyplot.figure(FigureClass=_PublicationFigure, layout="constrained")
    plot(figure, subject)
    return figure


def render_png[Subject](plot: PlotFunction[Subject], subject: Subject) -> bytes:
    """Plot `subject` without pyplot, and return the figure as PNG data."""
    figure, buffer = _PublicationFigure(layout="constrained"), io.BytesIO()
    plot(figure, subject)
    figure.savefig(buffer, format="png", dpi=90)
    return buffer.getvalue()


def render_html[Subject](plot: PlotFunction[Subject], subject: Subject) -> str:
    """Plot `subject`, and return an `img` element with the embedded figure."""
    data = base64.b64encode(render_png(plot, subject)).decode()
    return f'<img src="data:image/png;base64,{data}">'
