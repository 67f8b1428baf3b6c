"""Figures, filters and the refresh, in Chromium, against `lusser serve` itself."""

import os
import re
import subprocess
import time
from urllib.parse import urlsplit

import pytest

from lusser.testing import fake_clock
from lusser_collector.server.tokens import Tokens
from tests.collector.server.harness import LUSSER
from tests.dashboard.histories import five_steps, lookup, two_versions
from tests.dashboard.test_journeys import choose, download, expect, go, serving, window

pytestmark = pytest.mark.slow

IDLE = "[data-test-script-state=notRunning]"
# Every link to a list of runs that shows a number, and every point of a chart that is a link.
FIGURES = """() => [
    ...[...document.querySelectorAll("[class*=st-key-page-] a[href^='/runs']")]
        .filter((link) => link.dataset.runs || /\\d/.test(link.textContent))
        .map((link) => [
            link.getAttribute("href"),
            Number(link.dataset.runs),
            (link.textContent.includes("%") ? link.closest(".figure") : link).innerText,
        ]),
    ...[...document.querySelectorAll(".mark-symbol path")]
        .map((point) => point.__data__.datum)
        .filter((row) => row.link)
        .map((row) => [row.link, row.runs, row.Completed]),
]"""
# A click as on the figure itself, without drawing the figure's page again for each one.
FOLLOW = """(href) => {
    const link = Object.assign(document.createElement("a"), { href });
    document.querySelector(".lusser").append(link);
    link.click();
    link.remove();
}"""
# A row's link carries the list's filter, which tells this list from the one before.
LISTED = """(href) => {
    const filter = (link) => String([...new URL(link, location).searchParams]
        .filter(([name]) => !["run", "step"].includes(name)).sort());
    const row = document.querySelector(".runs a.cover");
    return row && filter(row.href) === filter(href) && document.querySelector(".pager b").innerText;
}"""


def lusser(home, *arguments):
    environment = {**os.environ, "LUSSER_HOME": str(home)}
    subprocess.run([*LUSSER, *arguments], env=environment, check=True, capture_output=True)


@pytest.fixture(scope="module")
def site(browser, tmp_path_factory):
    """One for the module, because starting is slow. Tests keep apart by their agent's name."""
    with serving(tmp_path_factory.mktemp("figures")) as served:
        yield served


@pytest.fixture(scope="module")
def tab(browser, site):
    """One too, because a new browser context loads Streamlit's scripts again."""
    with window(browser, site[1], timezone_id="Asia/Tokyo") as page:
        yield page


@pytest.fixture
def page(tab, site, home, monkeypatch):
    monkeypatch.setenv("LUSSER_HOME", str(site[0].home))
    with tab.context.new_page() as page:
        yield page
        expect(page.get_by_test_id("stException")).to_have_count(0)


def figures_of(page, scope):
    found = {}
    for title in ("Overview", "Tools", "Confidence", "Compare"):
        if title == "Overview":
            page.goto(f"/?{scope}")
            expect(page.get_by_role("heading", name="Why it fails")).to_be_visible()
        else:
            go(page, title)
        page.wait_for_selector(IDLE)
        expect(page.locator("[data-testid=stVegaLiteChart]:not(:has(.mark-group))")).to_have_count(
            0
        )
        figures = page.evaluate(FIGURES)
        assert figures, title
        for href, runs, shown in figures:
            assert f"{runs:,}" in re.findall(r"\d[\d,]*(?:\.\d+%)?", shown), (href, shown)
            assert found.setdefault(href, runs) == runs, href
    return found


def hold_each_list_to_its_figure(page, figures):
    listed = {}
    for href in figures:
        page.evaluate(FOLLOW, href)
        total = page.wait_for_function(LISTED, arg=href).json_value()
        listed[href] = int(total.split()[0].replace(",", ""))
    assert listed == figures


@pytest.mark.timeout(900)  # it draws about 200 lists
def test_every_figure_of_the_demo_leads_to_the_runs_that_it_counts(page, site):
    lusser(site[0].home, "demo", "--no-serve")
    figures = figures_of(page, "where=simulated%3Dtrue")

    for kind in ("since=", "pattern=", "signal=", "first_failure=", "error=", "argument=", "flag="):
        assert any(kind in href for href in figures), kind
    hold_each_list_to_its_figure(page, figures)


@pytest.mark.timeout(900)  # it draws about 200 lists
def test_every_figure_of_real_runs_leads_to_the_runs_that_it_counts(page, site, shared_data):
    folder = shared_data / "runs" / "tau2-bench"
    files = (folder / f"{name}_airline.json.gz" for name in ("qwen2.5-7b", "toolorchestra"))
    lusser(
        site[0].home, "import", *files, "--agent", "real", "--tools", folder / "tools-airline.json"
    )
    figures = figures_of(page, "agent=real")

    for kind in ("deviation=", "failure=none", "task=", "error="):
        assert any(kind in href for href in figures), kind
    hold_each_list_to_its_figure(page, figures)


def test_a_figure_opens_its_runs_on_the_step_in_question(page):
    five_steps("stepped", "stepped")
    page.goto("/tools?agent=stepped")

    page.locator("tr", has_text="tool_4").get_by_role("link", name="1 run").click()
    page.locator("a.cover").click()

    expect(page.locator(".details")).to_contain_text("Step 4 tool_4")


def until(page, condition):
    """Playwright calls a test's handlers only while the test is inside one of its calls."""
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        page.wait_for_timeout(50)


class SlowLine:
    """Holds back the dashboard's answers, while the browser's requests go through."""

    def __init__(self, page):
        self.held, self.requests = None, 0
        page.route_web_socket("**/_stcore/stream", self._connect)

    def _connect(self, browser):
        self._browser, server = browser, browser.connect_to_server()

        def request(message):
            self.requests += 1
            server.send(message)

        browser.on_message(request)
        server.on_message(
            lambda it: browser.send(it) if self.held is None else self.held.append(it)
        )

    def release(self):
        held, self.held = self.held, None
        for message in held:
            self._browser.send(message)


def test_choices_made_during_a_refresh_stand(page):
    five_steps("choosing", "choosing-five")
    lookup("choosing", "choosing-bad", fails=True)
    line = SlowLine(page)
    page.goto("/runs?agent=choosing")
    expect(page.locator("a.cover")).to_have_count(2)
    page.wait_for_selector(IDLE)

    line.held = []
    choose(page, "Any flag", "low confidence")
    until(page, lambda: any(b"flag=low_confidence" in message for message in line.held))
    # These requests still carry the address from before the choice.
    page.get_by_text("Unreviewed", exact=True).click()
    until(page, lambda: any(b"unreviewed=1" in message for message in line.held))
    five_steps("choosing", "choosing-new")
    until(page, lambda: any(b"choosing-new" in message for message in line.held))
    line.release()

    expect(
        page.locator("a.cover[href*='flag=low_confidence'][href*='unreviewed=1']")
    ).to_have_count(2)
    expect(page).to_have_url(re.compile("flag=low_confidence&unreviewed=1"))
    page.go_back()
    expect(
        page.locator("a.cover[href*='flag=low_confidence']:not([href*=unreviewed])")
    ).to_have_count(2)


def test_typing_and_an_open_list_survive_a_refresh_and_the_download_follows_the_search(page):
    lookup("typing", "typing-a", order="Q-77", fails=True)
    page.goto("/runs?agent=typing")
    rows, search = page.locator("a.cover"), page.get_by_label("Search", exact=True)
    expect(rows).to_have_count(1)
    page.get_by_role("combobox", name="Any tool").click()
    lookup("typing", "typing-b")
    expect(rows).to_have_count(2)
    page.get_by_role("option", name="get_order", exact=True).click()
    expect(page.locator("a.cover[href*='tool=get_order']")).to_have_count(2)

    search.press_sequentially("q-7")
    lookup("typing", "typing-c")
    expect(rows).to_have_count(3)
    page.keyboard.type("7")

    assert [row[0] for row in download(page)] == ["run_id", "typing-a"]
    expect(search).to_have_value("q-77")
    expect(page).to_have_url(re.compile("search=q-77"))


def test_back_from_a_point_of_the_trend_is_the_overview_as_it_was(page):
    with fake_clock() as clock:
        for name in ("back-early", "back-late"):
            lookup("back", name)
            clock.advance(3600)
    page.goto("/?agent=back")
    page.locator(
        "[class*=st-key-card-Completion-by-version] .role-mark.mark-symbol path"
    ).first.click()
    expect(page.locator("a.cover")).to_have_attribute("href", re.compile("back-early"))

    page.go_back()

    expect(page.locator(".figure", has_text="Completion rate")).to_contain_text("2 of 2")
    assert urlsplit(page.url).query == "agent=back"


def test_a_typed_time_is_in_the_browsers_zone_and_the_pair_and_theme_are_kept(page):
    two_versions("kept", tasks=2)
    lookup("kept", "kept-v0", version="v0", success=True)
    page.goto("/compare?agent=kept")
    choose(page, "Base", "v0")
    expect(page.locator(".verdict h2")).to_contain_text("v0")
    page.get_by_role("combobox", name="All time").fill("2020-01-31 09:00")
    page.keyboard.press("Enter")
    expect(page).to_have_url(re.compile("since=2020-01-31T09%3A00%3A00%2B09%3A00"))
    expect(page.locator("nav a[href*='since=2020']").first).to_be_visible()

    go(page, "Tools")
    expect(page.get_by_role("combobox", name="All time")).to_have_value(re.compile("09:00 JST"))
    go(page, "Compare")
    expect(page.locator(".verdict h2")).to_contain_text("v0")

    page.get_by_test_id("stMainMenu").click()
    page.get_by_role("menuitemradio", name="Dark").click()
    expect(page.locator(".stApp")).to_have_css("color-scheme", "dark")
    page.goto("/tools?agent=kept")
    expect(page.locator("h1")).to_have_text("Tools")
    expect(page.locator(".stApp")).to_have_css("color-scheme", "dark")


def test_a_slow_query_hides_the_old_result_and_a_long_one_is_refused_aloud(page):
    page.goto("/sql?q=select 'old'")
    expect(page.locator(".result td")).to_have_text("old")
    query, run = page.get_by_role("textbox", name="Query"), page.get_by_role("button", name="Run")

    query.fill("select 1 -- " + "x" * 6000)
    run.click()
    expect(page.get_by_role("alert")).to_contain_text("6,012 characters")

    query.fill("select 'old' as again")
    run.click()
    expect(page.locator(".result th")).to_have_text("again")
    page.wait_for_selector(IDLE)
    page.evaluate("""() => new MutationObserver(() => {
        if (!document.querySelector("[data-testid=stSpinner]")) return;
        window.oldResultShown = Boolean(document.querySelector(".result")?.checkVisibility());
    }).observe(document.body, { childList: true, subtree: true })""")
    query.fill("select count(*) from range(8000000) where md5(range::text) < '1'")
    run.click()
    expect(page.locator(".result th")).to_have_text("count_star()")
    assert page.evaluate("window.oldResultShown") is False


def test_the_welcome_page_with_tokens_and_a_restart_while_signed_in(browser, home):
    token = Tokens(home).add("maria", ["read"])
    with serving(home, "--require-token") as (running, url), window(browser, url) as page:
        page.goto("/runs?agent=first")
        page.get_by_label("Token").fill(token)
        page.get_by_role("button", name="Sign in").click()
        expect(page.locator(".welcome")).to_contain_text(f"export LUSSER_URL={running.http_url}")
        expect(page.locator(".welcome")).to_contain_text("export LUSSER_TOKEN=")

        running.process.terminate()
        running.process.wait()
        with serving(home, "--require-token", "--dashboard-port", str(urlsplit(url).port)):
            expect(page.get_by_label("Token")).to_be_visible()
            assert page.url.endswith("/runs?agent=first")
