"""Draws lines with their bands. The only module that needs matplotlib."""

import io
import itertools
import logging
import warnings
from collections.abc import Sequence
from typing import Any

import matplotlib
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from kerasrl.evaluation.plotting import Line

logger = logging.getLogger(__name__)

# Names may have a $.
_PLAIN_TEXT: dict[Any, bool] = {"text.parse_math": False, "text.usetex": False}
_DASHES = ("-", "--", ":", "-.")
_COLORS = 10


def draw(lines: Sequence[Line], x_name: str, image_format: str) -> bytes:
    """One panel for each tag. A label and behavior keep their color in all of them."""
    tags = list(dict.fromkeys(line.tag for line in lines))
    sources = list(dict.fromkeys((line.label, line.behavior) for line in lines))
    styles = itertools.cycle(itertools.product(_DASHES, range(_COLORS)))
    style_of = dict(zip(sources, styles, strict=False))
    names_behaviors = len({line.behavior for line in lines}) > 1
    image = io.BytesIO()
    with matplotlib.rc_context(_PLAIN_TEXT), warnings.catch_warnings(record=True) as caught:
        figure = Figure(figsize=(8, 1 + 3.5 * len(tags)), dpi=120, layout="constrained")
        panels = figure.subplots(len(tags), sharex=True, squeeze=False)[:, 0]
        for tag, panel in zip(tags, panels, strict=True):
            handles, names = [], []
            for _, label, behavior, band in (line for line in lines if line.tag == tag):
                dashes, color = style_of[label, behavior]
                marker = "o" if len(band.x) == 1 else ""
                handles += panel.plot(band.x, band.mean, f"C{color}", ls=dashes, marker=marker)
                panel.fill_between(band.x, band.lowest, band.highest, fc=f"C{color}", alpha=0.2)
                name = f"{label}: {behavior}" if names_behaviors else label
                names.append(f"{name} ({band.runs} runs)" if band.runs > 1 else name)
            panel.legend(handles, map(_drawable, names))
            panel.set_title(tag)
            panel.grid(alpha=0.3)
        panels[-1].set_xlabel(x_name)
        panels[-1].xaxis.set_major_formatter(EngFormatter(sep=""))
        figure.savefig(image, format=image_format)
    for warning in caught[:1]:  # There is one for each character that the font lacks.
        logger.warning("matplotlib: %s", warning.message)
    return image.getvalue()


def _drawable(name: str) -> str:
    """A folder's name may hold bytes that are no characters."""
    return name.encode("utf-8", "backslashreplace").decode("utf-8")
