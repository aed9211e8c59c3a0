import pytest

from seatrial.records import Moment
from seatrial.reports import page as report_page
from seatrial.reports.page import timeline
from seatrial.reports.past import Past


@pytest.fixture
def report(make, publish):
    before = make.varied()
    before.checks[2].outcome = "passed"
    return publish(before, make.varied(1)) / "report.html"


def titles(page):
    return page.locator(".check:visible > summary b").all_inner_texts()


def test_the_first_screen_says_it_all_without_javascript(visit, report):
    page = visit(report, java_script_enabled=False)
    for part, text in [
        ("h1", "staging"),
        ("header", "2026-05-29 20:26 UTC"),
        ("#verdict", "1 check failed, 1 blocked, 3 passed"),
        ("#verdict", "7 of 90 checks selected: -m gpu"),
        ("#coverage", "32 of 32 GPUs passed"),
        ("#not-tested", "Not in the profile: Ray"),
        ("#coverage", "83 not selected"),
        ("#not-real", "Stand-ins, not the real systems: KAI Scheduler. Simulated GPUs"),
        ("#systems", "v0.17.0"),
        ("#findings", "1 of 2 members was bound to gpu-3"),
        ("#changes", "new failure"),
        ("#remarks", "The waiver for ray/* has expired."),
    ]:
        assert text in page.inner_text(part)
        box = page.locator(part).bounding_box()
        assert box["y"] + box["height"] <= 800, part
    assert not page.is_visible("#filter")
    assert "seatrial run --site staging kai/" in page.inner_text("#checks")
    page.click("summary:has-text('Urgent pod preempts')")
    assert "429 from the API server" in page.inner_text("#checks")
    assert "under its floor" in page.inner_text("#measurements")
    assert page.locator("#measurements polyline").count() == 2
    assert "1,234" in page.inner_text("#load")


def test_filters_narrow_checks_and_nodes(visit, report):
    page = visit(report)
    page.select_option("[name=state]", label="Needs attention")
    assert titles(page) == ["Gang starts together", "GPU is shared", "Job resumes"]
    page.select_option("[name=system]", "lsf")
    assert titles(page) == ["Job resumes"]
    assert page.inner_text("#shown") == "1 of 7 checks"
    page.fill("[name=text]", "nothing has this")
    assert page.is_visible("#nothing")
    page.click("#findings a >> nth=1")
    assert page.locator(".check[open]:visible").count() == 2
    page.fill("[name=text]", "gpu-2")
    assert page.locator(".node:visible").all_inner_texts() == ["gpu-2"]


def test_a_preemption_can_be_seen(visit, report):
    page = visit(report)
    victim, urgent = (page.locator("#timelines .track .running").nth(n).bounding_box() for n in (0, 1))
    evicted = page.locator("#timelines .track .bad").bounding_box()
    assert victim["x"] + victim["width"] == pytest.approx(evicted["x"], abs=1)
    assert evicted["x"] < urgent["x"] < evicted["x"] + evicted["width"]
    assert victim["y"] == evicted["y"] < urgent["y"]


def test_a_printed_copy_hides_nothing_that_was_filtered(visit, report):
    page = visit(report)
    page.select_option("[name=state]", "passed")
    assert "Gang starts together" not in titles(page)
    page.emulate_media(media="print")
    assert "Gang starts together" in titles(page)
    assert not page.is_visible("nav")
    assert "Signature" in page.inner_text("#sign-off")
    assert page.pdf().startswith(b"%PDF")


def test_hostile_text_stays_text_even_without_the_content_policy(make, publish, visit):
    page = visit(publish(make.hostile(), make.hostile(1)) / "report.html", bypass_csp=True)
    assert page.evaluate("[window.hacked, document.images.length, document.scripts.length]") == [None, 0, 1]
    assert page.inner_text("h1") == page.inner_text(".check .reason") == make.HOSTILE
    assert page.get_attribute(".lane", "title") == make.HOSTILE


@pytest.mark.parametrize("width", [390, 1280])
def test_long_words_do_not_widen_the_page(make, publish, visit, width):
    run = make.varied()
    run.site = run.checks[2].reason = run.checks[2].rerun = run.checks[-1].nodes[0].name = "x" * 300
    page = visit(publish(run) / "report.html", viewport={"width": width, "height": 800})
    assert page.evaluate("document.documentElement.scrollWidth") == width


def test_one_bad_card_is_found_among_a_thousand_nodes(make, publish, visit):
    page = visit(publish(make.run(make.sweep(1000, failed=[617]))) / "report.html")
    assert page.locator(".node").count() == 1000
    assert "gpu-617 a card has fallen off the bus" in page.inner_text("#nodes .rows")
    page.select_option("[name=state]", "failed")
    assert page.locator(".node:visible").all_inner_texts() == ["gpu-617"]
    assert page.locator(".node i.failed").count() == 1


def test_the_page_grows_no_faster_than_the_fleet(make):
    small, large = (len(report_page.render(Past(make.run(make.sweep(size))))) for size in (100, 1000))
    assert large < min(10 * small, 1_000_000)


def test_a_vast_inventory_has_one_row_for_a_sound_node_and_still_lists_every_card(make, monkeypatch):
    monkeypatch.setattr(report_page.nodes, "VAST", 1)
    inventory = report_page.render(Past(make.run(make.sweep(2, failed=[1])))).partition('id="inventory"')[2]
    sound, faulty = (rows.partition("</tbody>")[0] for rows in inventory.split("<tbody")[1:])
    assert [sound.count("<tr"), faulty.count("<tr")] == [1, 9]
    assert '<td class="lines">' + "\n".join(f"0.{card}" for card in range(8)) + "<td" in sound


def test_a_crowded_timeline_keeps_the_lanes_that_went_wrong(make):
    moments = [
        Moment(5.0, f"job {n}", "FAILED" if n == 99 else "DONE", "bad" if n == 99 else "done") for n in range(100)
    ]
    picture = timeline.draw(make.check("a", timeline=moments))
    assert "job 99" in picture.lanes
    assert len(picture.lanes) + picture.hidden == 100
    assert all(bar.left + bar.width == pytest.approx(100) for bars in picture.lanes.values() for bar in bars)
