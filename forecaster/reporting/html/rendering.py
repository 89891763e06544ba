"""Renders the HTML templates, with all values autoescaped, and defines the pages' Content Security Policy."""

from base64 import b64encode
from functools import cache
from hashlib import sha256
from importlib.resources import files
from typing import Any

import jinja2
from markupsafe import Markup

from forecaster.reporting.charts.specification import COLORS, Chart
from forecaster.reporting.html.glossary import Glossary
from forecaster.reporting.html.payload import serialize_chart

SCRIPT_NAMES = (
    "dom",
    "column_decoding",
    "formatting",
    "time_axis",
    "ticks",
    "plot_renderer",
    "chart",
    "download",
    "search",
    "series_url",
    "picker",
    "series_rows",
    "series_summary",
    "effects",
    "explorer",
    "data_table",
    "page",
)
"""The JavaScript files in templates/. They are concatenated into one module, in this order."""
MAX_IMAGE_BYTES = 450_000
"""A larger PNG image is omitted, so that two images fit the size limit of a page."""


def render_template(template: str, **content: Any) -> str:
    return _create_environment().get_template(template).render(glossary=Glossary(), **content)


@cache
def build_content_security_policy() -> str:
    """Return a policy that forbids all requests, and all scripts except this release's bundled one."""
    digest = b64encode(sha256(_bundle_scripts().encode()).digest()).decode()
    allowed_sources = f"script-src 'sha256-{digest}'; style-src 'unsafe-inline'; img-src data:"
    return f"default-src 'none'; {allowed_sources}; base-uri 'none'; form-action 'none'"


def render_page_preamble() -> str:
    """Return the HTML with which every page starts. No page has a <meta> tag after it."""
    return render_template("preamble.html")


def _encode_image_url(png: bytes) -> str:
    return f"data:image/png;base64,{b64encode(png).decode()}" if 0 < len(png) <= MAX_IMAGE_BYTES else ""


def _render_png(charts: list[Chart]) -> bytes:
    # A lazy import, since a run's report embeds the PNG files that the run already has.
    from forecaster.reporting.charts.matplotlib_renderer import build_figure, encode_png

    return encode_png(build_figure(charts))


def _read_asset(name: str) -> str:
    return (files("forecaster.reporting.html") / "templates" / name).read_text("utf-8")


@cache
def _bundle_scripts() -> str:
    return "\n".join(_read_asset(f"{name}.js") for name in SCRIPT_NAMES)


@cache
def _create_environment() -> jinja2.Environment:
    loader = jinja2.PackageLoader("forecaster.reporting.html")
    environment = jinja2.Environment(loader=loader, autoescape=True, trim_blocks=True, lstrip_blocks=True)
    assets = {
        "script": Markup(_bundle_scripts()),
        "style": Markup(_read_asset("page.css")),
        "policy": Markup(build_content_security_policy()),
    }
    environment.globals |= assets | {
        "colors": COLORS,
        "serialize_chart": serialize_chart,
        "render_png": _render_png,
        "encode_image_url": _encode_image_url,
    }
    return environment
