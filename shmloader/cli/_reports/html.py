"""The report: one HTML page with no script and nothing to fetch."""

from __future__ import annotations

from shmloader.cli._reports import charts, columns
from shmloader.cli._reports.charts import text
from shmloader.cli._results import Results, WorkloadResult

_STYLE = """
:root { color-scheme: light dark; --ink: #1c2128; --soft: #59636e; --line: #d8dee4;
  --page: #fff; --panel: #f3f5f7; --bad: #c0262d; }
@media (prefers-color-scheme: dark) { :root { --ink: #e6edf3; --soft: #9ba6b2; --line: #38404a;
  --page: #11151a; --panel: #1b2129; --bad: #ff8480; } }
body { font: 15px/1.5 system-ui, sans-serif; color: var(--ink); background: var(--page);
  max-width: 64rem; margin: 2rem auto; padding: 0 1rem; overflow-wrap: anywhere; }
h1, h2, p { margin: .25rem 0; }
section, footer { border-top: 1px solid var(--line); margin-top: 2rem; padding-top: 1rem; }
.soft, th, footer { color: var(--soft); }
.bad { color: var(--bad); }
.advice { background: var(--panel); border-radius: 6px; padding: .6rem 1rem; margin: 1rem 0; }
.advice p:last-child, .recommended { font-weight: 600; }
.charts { display: grid; gap: 1.5rem 2.5rem;
  grid-template-columns: repeat(auto-fit, minmax(min(26rem, 100%), 1fr)); }
figure { margin: 0; font-size: 13px; }
figcaption { font-weight: 600; font-size: 14px; margin-bottom: .4rem; }
figcaption span { font-weight: 400; }
.bars { display: grid; grid-template-columns: max-content 1fr max-content; gap: 4px 10px;
  align-items: center; }
.bars > :nth-child(3n) { text-align: right; font-variant-numeric: tabular-nums; }
.track { display: flex; height: 16px; }
.track i:only-child { min-width: 2px; }
.key { display: inline-block; white-space: nowrap; margin: .4rem 1rem 0 0; }
.key i { display: inline-block; width: 10px; height: 10px; margin-right: 5px; }
svg { width: 100%; max-width: 32rem; display: block; }
svg text { fill: var(--soft); font-size: 12px; }
svg line { stroke: var(--line); }
.scroll { overflow-x: auto; margin-top: 1.5rem; }
table { border-collapse: collapse; width: 100%; font-size: 13px; }
th, td { text-align: right; padding: 4px 6px; border-bottom: 1px solid var(--line);
  white-space: pre; font-variant-numeric: tabular-nums; }
th { font-weight: 400; vertical-align: bottom; }
tr > :first-child { text-align: left; padding-left: 0; }
"""


def render_report(results: Results) -> str:
    return "\n".join(
        [
            '<!doctype html>\n<html lang="en">\n<meta charset="utf-8">',
            '<meta name="viewport" content="width=device-width, initial-scale=1">',
            f"<title>shmloader bench</title>\n<style>{_STYLE}</style>\n<h1>shmloader bench</h1>",
            _paragraph(columns.setting_line(results), "soft"),
            *map(_section, results["workloads"]),
            f"<footer>{''.join(map(_paragraph, columns.legend(results)))}</footer>\n</html>\n",
        ]
    )


def _paragraph(content: str, style: str = "") -> str:
    return f'<p class="{style}">{text(content)}</p>' if style else f"<p>{text(content)}</p>"


def _section(workload: WorkloadResult) -> str:
    rows, check = workload["rows"], workload["check"]
    failures = [f"{columns.row_name(row)} failed: {row['error']}" for row in rows if row["error"]]
    return "\n".join(
        [
            f"<section><h2>{text(workload['name'])}</h2>",
            _paragraph(workload["description"], "soft"),
            _paragraph(check["detail"], "bad" if check["outcome"] == "different" else "soft"),
            *(_paragraph(failure, "bad") for failure in failures),
            f'<div class="advice">{"".join(map(_paragraph, workload["advice"]))}</div>',
            f'<div class="charts">{charts.all_charts(rows)}</div>',
            f'<div class="scroll">{_table(workload)}</div></section>',
        ]
    )


def _table(workload: WorkloadResult) -> str:
    titles, body = columns.table(columns.SPEED + columns.COSTS, workload["rows"])
    # A title keeps its line break, which `text` would spell out.
    lines = [f"<tr><th>loader</th>{''.join(f'<th>{title}</th>' for title in titles)}</tr>"]
    for row, cells in body:
        style = ' class="recommended"' if columns.is_recommended(row, workload) else ""
        data = "".join(f"<td>{text(cell)}</td>" for cell in [columns.row_name(row), *cells])
        lines.append(f"<tr{style}>{data}</tr>")
    return "<table>" + "\n".join(lines) + "</table>"
