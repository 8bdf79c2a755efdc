"""The tables and the page, drawn from stored results."""

import io
import re
from html.parser import HTMLParser

import pytest
from rich.console import Console

from shmloader._diagnostics.explain import text
from shmloader.cli._reports.html import render_report
from shmloader.cli._reports.terminal import print_workload
from tests.cli.command import rows_of, stored_results

AWKWARD = '<img src=x> & "[bold]" :smile: \x1b[2J \udcff'
AS_TEXT = '<img src=x> & "[bold]" :smile: \\x1b[2J \\udcff'


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.attributes, self.text = set(), set(), ""
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.attributes.update(name for name, _ in attributes)

    def handle_data(self, data):
        self.text += data


def on_terminal(workload, width=80):
    console = Console(file=io.StringIO(), width=width)
    print_workload(console, workload)
    return console.file.getvalue()


@pytest.fixture
def awkward():
    results = stored_results()
    (workload,) = results["workloads"]
    workload["name"] = workload["description"] = workload["check"]["detail"] = AWKWARD
    workload["advice"] = workload["explanation"] = [AWKWARD]
    workload["rows"][1].update(error=AWKWARD, figures={})
    return results


def test_names_and_errors_stay_text_in_the_page(awkward):
    page = Page(render_report(awkward))
    assert page.text.count(AS_TEXT) == 6
    assert "img" not in page.tags


def test_names_and_errors_stay_text_on_the_terminal(awkward):
    assert on_terminal(awkward["workloads"][0]).count(AS_TEXT) == 6


def test_the_page_has_charts_and_fetches_nothing():
    html = render_report(stored_results())
    page = Page(html)
    assert {"svg", "figure", "table"} <= page.tags
    assert not page.tags & {"script", "link"}
    assert not page.attributes & {"src", "href"}
    assert "url(" not in html


def test_bars_and_speed_ups_are_in_proportion():
    results = stored_results()
    (workload,) = results["workloads"]
    for row, rate in zip(workload["rows"], [300, 50, 100, 400, 800, 1000], strict=True):
        row["figures"]["samples_per_second"] = rate
    first_chart = render_report(results).split("</figure>")[0]
    widths = re.findall(r'style="width:(\d+)\.00%', first_chart)
    assert widths == ["30", "5", "10", "40", "80", "100"]
    speed_ups = re.findall(r" ([\d.]+)x ", on_terminal(workload).split("latency")[0])
    assert speed_ups == ["3.0", "0.50", "1.00", "4.0", "8.0", "10.0"]


def test_ratios_are_taken_round_by_round():
    (workload,) = stored_results()["workloads"]
    rows = rows_of(workload)
    rows["shmloader", 2]["figures"].update(
        samples_per_second=9e9, trainer_cpu_seconds_per_batch=5e-5
    )
    rows["shmloader", 2]["samples_per_second_by_round"] = [10, 20, 90]
    rows["torch", 0]["samples_per_second_by_round"] = [5, 40, 30]
    rows["no transport", 2]["samples_per_second_by_round"] = [20, 40, 90]
    assert (
        'shmloader, 2 workers: 2.0x torch without workers; 50% of the "no transport" limit; '
        "50.0 us of the trainer's CPU time a batch."
    ) in on_terminal(workload, 200)


def test_the_widest_row_fits_80_columns():
    (workload,) = stored_results()["workloads"]
    row = rows_of(workload)["shmloader", 2]
    row["loader"] = "shmloader.vision"
    row["figures"]["samples_per_second"] = 1_234_567
    assert (
        on_terminal(workload, 80).split("latency")[0]
        == on_terminal(workload, 200).split("latency")[0]
    )


@pytest.mark.parametrize(
    ("show", "value", "expected"),
    [
        (text.duration, 0.0000234, "23.4 us"),
        (text.duration, 0.00099999, "1.00 ms"),
        (text.duration, 75, "75.0 s"),
        (text.size, 0, "0 B"),
        (text.size, 999_900, "1.00 MB"),
        (text.number, 1234567.8, "1,234,568"),
    ],
)
def test_units(show, value, expected):
    assert show(value) == expected
