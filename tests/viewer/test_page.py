"""The page in a real Chromium, served and saved."""

import contextlib
import csv
import json
import re
import shutil
from pathlib import Path

import pytest
from playwright.sync_api import expect, sync_playwright

import manyturn as mt
from manyturn.cli import run
from manyturn.viewer.saving import SavedPage
from manyturn.viewer.sources import open_sources
from support import viewing as fixtures
from support.fakes import FakeModel, forgets, sum_tasks
from support.judges import as_spec, judging
from support.needs import ROOT, need
from support.viewing import MARKUP, episode, viewing, write_run

QUIET = "--disable-gpu --disable-quic --disable-background-networking --disable-component-update"
WINDOW = {"width": 1000, "height": 600}
PATIENCE_MS = 60_000
SHARDS = ["How many pets have I?", "I have 20 cats.", "I have 3 dogs.", "I have 100 fish."]


def command(line):
    assert run(line.split()) == 0


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Made before the browser starts, whose event loop would be in the commands' way."""
    folder = tmp_path_factory.mktemp("viewed")
    with contextlib.chdir(folder):
        model = FakeModel(forgets)
        mt.evaluate(sum_tasks(26), model, out="sums.db")
        mt.evaluate(sum_tasks(26), model, protocols=["sharded"], contexts=["merge"], out="sums.db")
        write_run(Path("logs.db"), fixtures.awkward_episodes())
        judge = as_spec(judging(lambda prompt: "9"))
        command(f"judge logs.db --model {judge} --rubric quality")
        shutil.copy(ROOT / "tests/support/faulty_apps.py", "apps.py")
        Path("t.json").write_text(json.dumps([{"shards": SHARDS, "answer": 123}]), "utf-8")
        Path("planting").touch()
        command("eval t.json --model py:apps.py:guesses --protocol sharded --out blamed.db")
        Path("planting").unlink()
        command("blame blamed.db")
        shutil.copy(ROOT / "tests/samples/pairs-v1.sqlite", "pairs.db")
        fixtures.write_training(Path("trained"))
        for name in ("sums.db", "logs.db", "trained"):
            command(f"report {name} --html {name}.html")
    return folder


@pytest.fixture(scope="module")
def browser(folder):
    need(chromium := shutil.which("chromium"), "chromium is not on the PATH")
    expect.set_options(timeout=PATIENCE_MS)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=QUIET.split())


@pytest.fixture(scope="module")
def url(folder):
    names = "sums.db", "logs.db", "blamed.db", "pairs.db", "trained"
    with viewing(*(folder / name for name in names)) as url:
        yield url


@pytest.fixture(scope="module")
def tab(browser):
    tab = browser.new_page(viewport=WINDOW, device_scale_factor=0.5)  # Painting is the cost.
    tab.set_default_timeout(PATIENCE_MS)
    tab.faults, tab.fetched = [], []
    tab.on("pageerror", lambda error: tab.faults.append(str(error)))
    tab.on("console", lambda said: "Policy" in said.text and tab.faults.append(said.text))
    tab.on("request", lambda request: tab.fetched.append(request.url))
    return tab


@pytest.fixture
def page(tab):
    """Every test also shows that no script failed, and that nothing was asked of another host."""
    yield tab
    faults, fetched = tab.faults.copy(), tab.fetched.copy()
    tab.faults.clear(), tab.fetched.clear()
    assert faults == []
    assert all(each.startswith(("http://127.0.0.1:", "file:", "data:")) for each in fetched)


@pytest.fixture(params=["served", "saved"])
def address(request, url, folder):
    def of(name, view):
        base = url if request.param == "served" else (folder / f"{name}.html").as_uri()
        return f"{base}#/{view}?run={name}"

    return of


def test_the_overview_gives_the_reports_figures_and_leads_to_a_failure(page, address, folder):
    report = mt.open_run(folder / "sums.db").report().to_dict()
    page.goto(address("sums.db", "overview"))
    expect(page.locator("h1")).to_contain_text("lost 100.0 points")
    scores = page.get_by_role("region", name="Arms").locator("tbody .figure b")
    expect(scores).to_have_text([f"{100 * arm['score']:.1f}" for arm in report["arms"]])
    gap = page.get_by_role("region", name="Paired gap")
    expect(gap.locator(".figure b")).to_have_text(["−100.0", "+100.0"])
    expect(gap).to_contain_text("26 worse · 0 better")
    expect(page.get_by_role("region", name="Score against cost").locator(".dot")).to_have_count(3)
    chart = page.get_by_role("group", name="Score by turn")
    expect(chart.locator("svg")).to_be_visible()
    chart.press("ArrowRight")
    expect(chart.get_by_role("status")).to_contain_text("turn 1")
    page.get_by_text("Read a failure").click()
    expect(page.locator(".column h2")).to_have_text(["sharded", "full", "sharded with merge"])


def test_a_slow_overview_shows_its_scores_first(page, url):
    held = []
    with page.route("**/api/overview?*", lambda route: held.append(route)):
        page.goto(f"{url}?slow#/overview?run=sums.db")
        expect(page.get_by_role("region", name="Paired gap")).to_contain_text("26 worse")
        expect(page.get_by_text("Read a failure")).to_have_count(0)
        held[0].continue_()
        expect(page.get_by_text("Read a failure")).to_be_visible()


def test_the_list_filters_sorts_searches_and_pages_by_its_address(page, address):
    page.goto(address("sums.db", "episodes"))
    rows, pager = page.locator("a.opens"), page.locator(".pager")
    expect(pager).to_contain_text("1–50 of 78")
    page.keyboard.press("]")
    expect(rows).to_have_count(28)
    page.click("#outcome-failed")
    expect(pager).to_contain_text("1–26 of 26")
    page.goto(f"{page.url}&sort=-task")
    expect(rows.first).to_have_text("t25")
    page.keyboard.press("/")
    page.keyboard.insert_text("HAVE 17 cat")
    expect(rows).to_have_text(["t15"])
    expect(page.locator("#search")).to_be_focused()
    page.reload()
    rows.click()
    expect(page.locator(".column").first.locator("mark")).to_have_text("have 17 cat")


def test_the_keyboard_reaches_what_the_model_really_saw(page, url):
    page.goto(f"{url}#/overview?run=sums.db")
    expect(page.locator("h1")).to_contain_text("lost")
    page.keyboard.press("2")
    expect(page.locator("a.opens")).to_have_count(50)
    for key in ("j", "j", "Enter"):
        page.keyboard.press(key)
    first = page.locator(".column").first
    expect(first.locator("h2")).to_have_text("sharded")
    page.keyboard.press("j")
    expect(first.locator("h2")).to_have_text("sharded with merge")
    expect(first.locator(".user")).to_have_count(3)
    page.keyboard.press("m")
    expect(first.locator("details[open] > summary")).to_contain_text("rewritten")
    expect(first.locator(".added")).to_contain_text(re.compile(r"2 cats.*1 dog", re.DOTALL))
    expect(page.locator(".column").last).not_to_contain_text("rewritten")
    page.keyboard.press("Escape")
    expect(page.locator("a.opens").nth(2)).to_be_focused()


def test_markup_stays_text_and_no_cell_becomes_a_formula(page, address):
    page.goto(address("logs.db", "overview"))
    expect(page.locator("h1")).to_contain_text(MARKUP)
    page.click("#tab-2")
    with page.expect_download() as download:
        page.click("#csv")
    table = csv.DictReader(download.value.path().read_text("utf-8-sig").splitlines())
    assert [row["task"] for row in table] == [f"'=1+1{MARKUP}", "media", "tools"]
    page.locator("a.opens").first.click()
    expect(page.locator(".message > .prose")).to_have_text([MARKUP, MARKUP])
    expect(page.locator("#planted")).to_have_count(0)
    with pytest.raises(Exception, match="TrustedHTML"):
        page.evaluate("document.body.innerHTML = '<i></i>'")
    page.faults.clear()


def test_media_play_in_place_and_an_address_or_an_svg_is_only_named(page, address):
    page.goto(address("logs.db", "task") + "&task=media")
    expect(page.locator(".message img")).to_have_js_property("naturalWidth", 12)
    expect(page.locator("audio")).to_have_js_property("duration", 0.5)
    expect(page.locator("audio + .prose")).to_have_text("Hush.")
    notes = page.locator(".absent")
    expect(notes).to_contain_text([fixtures.REMOTE, "not PNG, JPEG, GIF or WebP"])


def test_tool_calls_reasoning_and_verdicts_stand_where_they_belong(page, url):
    page.goto(f"{url}#/task?run=logs.db&task=tools")
    calling, answering = (page.locator(".assistant").nth(at) for at in (0, 1))
    expect(calling.locator(".call")).to_contain_text(f'"order": {2**70},')
    expect(page.locator(".message.tool")).to_contain_text("look_up")
    calling.get_by_text("Reasoning").click()
    expect(calling).to_contain_text("Ask the shop.")
    expect(answering.locator(".verdict summary")).to_contain_text("judge:quality88.9")
    expect(calling.locator(".verdict")).to_have_count(0)
    expect(answering).not_to_contain_text("Goodbye.")
    answering.get_by_text("Show all").click()
    expect(answering).to_contain_text("Goodbye.")


def test_a_kind_of_failure_leads_to_the_blamed_reply_and_its_replay(page, url):
    page.goto(f"{url}#/overview?run=blamed.db")
    kinds = page.get_by_role("region", name="Kinds of failure")
    expect(kinds.locator(".legend")).to_have_text("sharded")
    expect(page.get_by_role("group", name="First attempt")).to_have_count(0)  # It has one bar.
    kinds.get_by_role("link", name="Answered too early").click()
    page.locator("a.opens").click()
    blamed, replay = page.locator(".blamed"), page.locator(".replay")
    expect(blamed).to_contain_text(re.compile(r"Reply 2.*forks won \d+/\d+ → 0/\d+It is 20\."))
    expect(replay).to_contain_text("Go on.")
    assert blamed.bounding_box()["y"] == replay.bounding_box()["y"]
    expect(page.locator(".blame .dot")).to_have_count(5)
    replay.get_by_text("How it went on").click()
    expect(replay).to_contain_text("It is 123.")


def test_a_pair_opens_with_both_sides(page, url):
    page.goto(f"{url}#/overview?run=pairs.db")
    expect(page.locator("h1")).to_contain_text("preference pair")
    page.get_by_text("Browse episodes").click()
    page.locator("a.opens").first.click()
    expect(page.locator(".column > header .solid")).to_have_text(["chosen", "rejected"])


def test_a_step_of_a_training_curve_leads_to_the_advantages_of_its_turns(page, address):
    page.goto(address("trained", "training"))
    titles = page.locator(".tiles h2")
    expect(titles).to_have_text(["Held-out score", "Reward", "Entropy", "KL", "Length"])
    expect(page.locator("h1")).to_have_text("Training has done 2 of 4 steps.")
    chart = page.get_by_role("group", name="Reward")
    expect(chart.locator("svg")).to_be_visible()
    for key in ("ArrowRight", "ArrowRight", "Enter"):
        chart.press(key)
    expect(page.locator("td.arm")).to_contain_text(["step 2", "step 2"])
    page.locator("a.opens").first.click()
    advantages = page.get_by_text(re.compile("^advantage"))
    expect(advantages).to_contain_text(["−0.5", "−0.75", "+0.5", "+0.25"])


def test_what_a_teacher_played_has_a_tab(page, address):
    page.goto(address("trained", "training"))
    page.get_by_role("link", name="Teacher's episodes").click()
    expect(page.locator("a.opens")).to_have_text(["taught"])


def test_it_follows_a_run_as_it_grows_and_says_when_the_server_has_gone(page, tmp_path):
    path = write_run(tmp_path / "live.db", [episode("first", "a", "b")])
    with viewing(path) as url:
        page.goto(f"{url}#/episodes")
        expect(page.locator("a.opens")).to_have_text(["first"])
        write_run(path, [episode("second", "c", "d")])
        expect(page.locator("a.opens")).to_have_text(["first", "second"])
    expect(page.locator("#notice")).to_contain_text("The server does not answer")


def test_a_saved_file_says_what_it_left_out(page, folder, tmp_path):
    whole = (folder / "sums.db.html").stat().st_size
    (source,) = open_sources([folder / "sums.db"])
    (tmp_path / "part.html").write_text(SavedPage(source, whole - 40_000).html(), "utf-8")
    assert (tmp_path / "part.html").stat().st_size <= whole - 40_000
    page.goto(f"{(tmp_path / 'part.html').as_uri()}#/episodes")
    held = int(page.locator("#outcome- small").inner_text())
    assert 0 < held < 78 and held % 3 == 0
    expect(page.locator("#notice")).to_contain_text(f"holds {held} of 78 conversations")
    page.goto(page.url.replace("episodes", "task?task=t25"))
    expect(page.locator("main")).to_contain_text("one that this file leaves out")


def test_every_view_fits_a_phone_and_the_theme_follows_the_system_until_switched(page, url):
    page.set_viewport_size({"width": 360, "height": 700})
    views = {
        "overview?run=sums.db": ".kinds, .hint",
        "episodes?run=logs.db": "a.opens",
        "task?run=blamed.db&episode=1.1.0": ".replay",
        "training?run=trained": ".slider",
        "nowhere?run=sums.db": ".empty",
    }
    for view, sign in views.items():
        page.goto(f"{url}#/{view}")
        page.wait_for_selector(sign)
        assert page.evaluate("document.documentElement.scrollWidth") <= 360, view
        assert page.locator(".tabs").evaluate("tabs => tabs.scrollWidth <= tabs.clientWidth"), view
    page.set_viewport_size(WINDOW)
    page.emulate_media(color_scheme="dark")
    expect(page.locator("body")).to_have_css("background-color", "rgb(14, 15, 19)")
    page.keyboard.press("t")
    page.reload()
    expect(page.locator("body")).to_have_css("background-color", "rgb(247, 247, 249)")
