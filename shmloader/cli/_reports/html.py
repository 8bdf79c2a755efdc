"""The report: one HTML page with no script and nothing to fetch."""

from __future__ import annotations

import jinja2
from markupsafe import Markup

from shmloader._diagnostics.explain.text import printable
from shmloader.cli._reports import charts, columns
from shmloader.cli._results import Results


def render_report(results: Results) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "."),
        autoescape=True,
        finalize=_spelled_out,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
    )
    template = environment.get_template("report.html.jinja")
    return template.render(results=results, charts=charts, columns=columns).lstrip()


def _spelled_out(value: object) -> object:
    """`Markup` is the output of the template's own macros."""
    return value if isinstance(value, Markup) else printable(str(value))
