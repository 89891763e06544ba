"""Renders charts with matplotlib."""

import datetime
import io
import logging
import warnings
from pathlib import Path
from typing import Any
from zoneinfo import ZoneInfo

import matplotlib
import numpy as np
from matplotlib import dates, font_manager, ticker
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from forecaster.files import write_atomically
from forecaster.reporting.charts.specification import COLORS, Chart

FIGURE_WIDTH = 10.0
AXES_HEIGHT = 2.6
TOP_MARGIN = 0.6
BOTTOM_MARGIN = 0.55
RC_PARAMS: dict[Any, Any] = {
    "text.parse_math": False,
    "text.usetex": False,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.formatter.useoffset": False,
    "axes.formatter.limits": (-5, 9),
    "axes.titlelocation": "left",
    "axes.titley": 1.0,
    "axes.titlepad": 22,
    "axes.titlesize": 10,
    "grid.color": "#e6e9ef",
    "font.size": 9,
}


def write_png(charts: list[Chart], path: Path) -> None:
    """Render `charts`, stacked vertically, and write them atomically to the PNG file `path`."""
    with write_atomically(path) as temporary:
        temporary.write_bytes(encode_png(build_figure(charts)))


def encode_png(figure: Figure) -> bytes:
    """Return `figure` as the content of a PNG file."""
    with warnings.catch_warnings(action="ignore"):
        figure.savefig(image := io.BytesIO(), format="png", pil_kwargs={"compress_level": 2})
    return image.getvalue()


def build_figure(charts: list[Chart]) -> Figure:
    """Return a figure with `charts` stacked vertically."""
    logging.getLogger("matplotlib.font_manager").setLevel(logging.ERROR)
    fonts = _select_font_families(
        "".join(text for chart in charts for text in (chart.title, *(mark.label for mark in chart.marks)))
    )
    row_height = (AXES_HEIGHT if len(charts) > 1 else 1.3 * AXES_HEIGHT) + TOP_MARGIN + BOTTOM_MARGIN
    with matplotlib.rc_context(RC_PARAMS | {"font.family": fonts}), warnings.catch_warnings(action="ignore"):
        # Fixed margins, since a layout engine draws everything twice.
        figure = Figure((FIGURE_WIDTH, row_height * len(charts)), dpi=110)
        for index, chart in enumerate(reversed(charts)):
            box = (
                0.085,
                (index + BOTTOM_MARGIN / row_height) / len(charts),
                0.895,
                (1 - (TOP_MARGIN + BOTTOM_MARGIN) / row_height) / len(charts),
            )
            _draw_chart(chart, figure.add_axes(box))
    return figure


def _draw_chart(chart: Chart, axes: Axes) -> None:
    axes.set_title("".join(filter(str.isprintable, chart.title)))
    marks = chart.segments
    if not marks:
        return axes.set_axis_off()
    for mark in marks:
        style: dict[str, Any] = {"color": COLORS[mark.color][0], "label": mark.label}
        if mark.y_upper is not None and (len(mark.x) == 1 or mark.kind == "dots"):
            axes.vlines(mark.x, mark.y, mark.y_upper, alpha=0.3, linewidth=6, **style)
        elif mark.y_upper is not None:
            axes.fill_between(mark.x, mark.y, mark.y_upper, alpha=0.2, linewidth=0, **style)
        elif mark.kind == "bars":
            axes.bar(mark.x, mark.y, 0.8 * np.diff(mark.x).min(initial=np.ptp(mark.x) or 1), **style)
        else:
            line_format = {"line": "-", "dashed": "--"}.get(mark.kind, "o")
            axes.plot(mark.x, mark.y, line_format, linewidth=1.4 if len(mark.x) < 300 else 0.8, markersize=4, **style)
    axes.set(xlabel=chart.x_label, ylabel=chart.y_label)
    if chart.is_log_scale:
        axes.set_yscale("log")
        axes.yaxis.set_major_formatter(ticker.FormatStrFormatter("%g"))
        axes.yaxis.set_minor_locator(ticker.NullLocator())
    if marks[0].x.dtype.kind == "M":
        _format_time_axis(axes, chart)
    elif np.issubdtype(marks[0].x.dtype, np.integer):
        axes.xaxis.set_major_locator(ticker.MaxNLocator(integer=True))
    is_crowded = sum(bool(mark.label) for mark in marks) > 5
    legend_options: dict[str, Any] = (
        {"loc": "upper right", "ncols": 3}
        if is_crowded
        else {"loc": "lower left", "bbox_to_anchor": (0, 1), "ncols": 5}
    )
    axes.legend(frameon=False, borderaxespad=0.1, columnspacing=1.2, handlelength=1.5, **legend_options)


def _format_time_axis(axes: Axes, chart: Chart) -> None:
    zone: datetime.tzinfo | None = datetime.UTC
    if zone_name := chart.time_zone:
        is_offset = zone_name.startswith(("+", "-"))
        zone = datetime.time.fromisoformat(f"00:00{zone_name}").tzinfo if is_offset else ZoneInfo(zone_name)
        axes.set_xlabel(f"{chart.x_label or 'time'} ({'UTC' * is_offset}{zone_name})")
    locator = dates.AutoDateLocator(zone)
    axes.xaxis.set_major_locator(locator)
    axes.xaxis.set_major_formatter(dates.ConciseDateFormatter(locator, zone))


def _select_font_families(text: str) -> list[str]:
    """Return the default font family, followed by installed families for the characters of `text` that it lacks."""
    families = ["DejaVu Sans"]
    missing_code_points = {ord(character) for character in text if ord(character) > 0x24F}
    for font in sorted(
        font_manager.fontManager.ttflist, key=lambda font: (font.name != families[0], "Sans" not in font.name)
    ):
        if not missing_code_points:
            break
        is_usable = font.style == "normal" and "Last Resort" not in font.name and Path(font.fname).exists()
        if is_usable and (covered := missing_code_points & font_manager.get_font(font.fname).get_charmap().keys()):
            families.append(font.name)
            missing_code_points -= covered
    return families
