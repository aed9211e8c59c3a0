"""The picture of checks and nodes by run."""

from dataclasses import replace

import pytest

from seatrial import cli
from seatrial.records import NodeRecord, NodeResult
from seatrial.reports import by_run, news
from seatrial.reports.past import Past

STATES = {
    "p": ("passed", ""),
    "f": ("failed", "faulty"),
    "d": ("failed", "unavailable"),
    "c": ("unproven", "closed"),
    "b": ("unproven", "busy"),
    "w": ("waived", "faulty"),
}


@pytest.fixture
def nights(make):
    """Runs from a word for each node, with a letter for each run. `-` is a node that is not listed."""

    def runs(*words):
        for night, letters in enumerate(zip(*words, strict=True)):
            run = make.run(make.check("a", "failed" if "f" in letters else "passed", "slurm"), night=night)
            run.nodes = [NodeRecord("slurm", f"gpu-{n}", *STATES[own]) for n, own in enumerate(letters) if own != "-"]
            yield run

    return lambda *words: list(runs(*words))


def drawn(runs, **options):
    pictures = by_run.pictures(Past(runs[-1], runs[:-1]))
    return [[(picture.label(row), row.signs, row.changes) for row in picture.shown(**options)] for picture in pictures]


def test_what_comes_and_goes_most_is_first(nights):
    checks, nodes = drawn(nights("ppppp", "pdppp", "fpfbf", "ppp--", "--pcw"))
    assert checks == [("Slurm: A", "✗✓✗✓✗", 4)]
    assert nodes == [
        ("gpu-2", "✗✓✗·✗", 2),
        ("gpu-3", "✓✓✓∅∅", 1),
        ("gpu-4", "  ✓!~", 1),
        ("gpu-1", "✓↓✓✓✓", 2),
        ("gpu-0", "✓✓✓✓✓", 0),
    ]


def test_a_large_site_has_a_row_for_each_kind_of_trouble(nights):
    runs = nights(*["pdp", "pdb"] * 16, "ppf", *["ppp", "pbp", "bbp"] * 100)
    assert drawn(runs)[1] == [
        ("gpu-32", "✓✓✗", 1),
        ("gpu-[0-31]", "✓↓◐", 2),
        ("300 nodes with no trouble", "◐◐✓", 0),
    ]
    picture = by_run.pictures(Past(runs[-1], runs[:-1]))[1]
    assert (picture.troubled, picture.hidden(1)) == ([0, 32, 1], 32)


def test_a_partial_run_misses_no_node(nights, make):
    first, named, last = nights("ppp", "p-p")
    named.selection.nodes = "gpu-0"
    other = replace(make.run(make.check("b")), run="other")
    assert drawn([first, other, named, last])[1] == [("gpu-0", "✓✓✓", 0), ("gpu-1", "✓ ✓", 0)]


def test_it_is_in_the_report_and_in_compare(nights, publish, visit, capsys):
    folder = publish(*nights("ppp", "fpf"))
    assert cli.main(["compare", str(folder)]) == 0
    assert "  ✗✓✗  gpu-1\n" in capsys.readouterr().out
    page = visit(folder / "report.html", java_script_enabled=False)
    page.emulate_media(media="print")
    assert page.locator("#history tr", has_text="gpu-1").inner_text().split() == ["gpu-1", "✗", "✓", "✗", "2"]


def test_checks_that_only_read_the_list_see_a_node_go_and_come_back(make):
    def night(number, cause):
        standing = "failed" if cause == "unavailable" else "unproven"
        check = make.check("list", "failed" if cause == "unavailable" else "passed", "slurm")
        check.nodes = [NodeResult("gpu-0", standing, cause=cause)]
        run = make.run(check, night=number)
        run.nodes = [NodeRecord("slurm", "gpu-0", standing, cause, checks=[check.id])]
        return run

    causes = ["not_selected", "unavailable", "not_selected", "unavailable", "not_selected", "closed", "not_selected"]
    runs = [night(*pair) for pair in enumerate(causes)]
    told = [[item.kind for item in news.find(Past(run, runs[:at]))] for at, run in enumerate(runs)]
    went, came = ["new failure", "node failing"], ["recovered", "node recovered"]
    assert told == [[], went, came, went, came, ["node closed"], ["node recovered"]]
    assert drawn(runs[:5])[1] == [("gpu-0", "·↓·↓·", 3)]
