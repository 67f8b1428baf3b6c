"""What people do, in Chromium, against `lusser serve` itself."""

import csv
import re
import socket
from contextlib import contextmanager, suppress
from urllib.parse import quote, urlsplit

import pytest

import lusser
from lusser_collector import History
from lusser_collector.server.tokens import Tokens
from tests.collector.server.harness import FREE_PORTS, in_process, wait_until
from tests.dashboard.histories import (
    HOSTILE,
    Shop,
    five_steps,
    hostile,
    lookup,
    two_versions,
)

playwright = pytest.importorskip("playwright.sync_api", reason="needs Playwright")

pytestmark = pytest.mark.slow


class expect:
    """Playwright's, which gives up at once on two matches. But until a redraw ends, Streamlit
    keeps the old element beside the new."""

    def __init__(self, subject):
        self._subject = subject

    def __getattr__(self, name):
        assertion = getattr(playwright.expect(self._subject), name)

        def check(*args, **kwargs):
            try:
                assertion(*args, **kwargs)
            except AssertionError as error:
                if "strict mode violation" not in str(error):
                    raise
                playwright.expect(self._subject).to_have_count(1)
                assertion(*args, **kwargs)

        return check


@contextmanager
def serving(home, *options):
    options = (*FREE_PORTS, "--dashboard-port", "0", *options)
    with in_process(home, *options, environment={"LUSSER_URL": ""}) as running:
        [url] = (line.split()[1] for line in running.printed if line.startswith("Dashboard"))
        wait_until(lambda: listens(url), 120)
        yield running, url


def listens(url):
    place = urlsplit(url)
    with suppress(OSError), socket.create_connection((place.hostname, place.port)):
        return True
    return False


@contextmanager
def window(browser, url, **options):
    size = {"width": 1440, "height": 1000}
    with browser.new_context(base_url=url, viewport=size, **options) as context:
        context.set_default_timeout(30_000)
        yield context.new_page()


@pytest.fixture(scope="module")
def site(browser, tmp_path_factory):
    """One for the module, because starting is slow. Tests keep apart by their agent's name."""
    with serving(tmp_path_factory.mktemp("site")) as served:
        yield served


@pytest.fixture
def page(browser, site, home, monkeypatch):
    running, url = site
    monkeypatch.setenv("LUSSER_HOME", str(running.home))
    # Without the content security policy, so that it cannot hide a fault in the pages.
    with window(browser, url, bypass_csp=True) as page:
        yield page
        expect(page.get_by_test_id("stException")).to_have_count(0)


def go(page, title):
    page.locator("nav").get_by_role("link", name=title).click()
    expect(page.locator("h1")).to_have_text(title)


def choose(page, label, option):
    page.get_by_role("combobox", name=label).click()
    page.get_by_role("option", name=option, exact=True).click()


def download(page):
    with page.expect_download() as coming:
        page.get_by_role("button", name="Download CSV").click()
    with coming.value.path().open(newline="", encoding="utf-8-sig") as file:
        return list(csv.reader(file))


def test_find_a_flagged_run_review_it_and_see_the_rate_change(page):
    five_steps("review", "review-five")
    lookup("review", "review-bad", order="Z-9", fails=True)
    lookup("review", "review-a")
    lookup("review", "review-b")
    page.goto("/?agent=review")
    rate = page.locator(".figure", has_text="Completion rate")
    expect(rate.locator("strong")).to_have_text("100.0%")

    page.locator(".short-list a").first.click()

    details = page.locator(".details")
    expect(details).to_contain_text("Step 2 get_order")
    expect(details).to_contain_text("no order Z-9")
    expect(details.locator(".data")).to_contain_text("email[REDACTED]")

    page.get_by_label("Note").fill("For a false order.")
    page.get_by_role("button", name="Failure").click()
    page.keyboard.press("Enter")

    expect(page.locator(".summary")).to_contain_text("379.5 ms")
    expect(page.locator(".entry.step")).to_have_count(5)
    expect(page.locator(".entry.flagged .mark")).to_have_text(["3", "5"])
    expect(page.get_by_label("Note")).to_have_value("")
    page.locator("[data-step='5']").click()
    expect(details).to_contain_text("Step 5 tool_5")
    expect(page.get_by_role("button", name="Success")).to_be_enabled()
    page.keyboard.press("s")
    expect(page.get_by_text("No run is left to review")).to_be_visible()

    go(page, "Overview")
    expect(rate.locator("strong")).to_have_text("75.0%")
    expect(rate).to_contain_text("50.0% verified")
    assert History().verdicts("review-bad")["note"].to_pylist() == ["For a false order."]


def test_new_runs_appear_without_moving_the_selection(page):
    lookup("live", "live-open", fails=True)
    page.goto("/runs?agent=live")
    expect(page.locator("a.cover")).to_have_count(1)
    lookup("live", "live-quiet")
    expect(page.locator("a.cover")).to_have_count(2)
    page.locator("a.cover").last.click()
    page.get_by_label("Note").press_sequentially("Still typing")

    lookup("live", "live-newer", fails=True)

    expect(page.get_by_role("link", name="Next")).to_have_attribute("href", re.compile("newer"))
    page.get_by_role("button", name="Failure").click()
    expect(page.get_by_text("Marked run live-quiet as a failure")).to_be_visible()
    judged = History().sql("select run_id, note from verdicts where run_id like 'live%'")
    assert judged.to_pylist() == [{"run_id": "live-quiet", "note": "Still typing"}]


def test_approve_a_waiting_refund_and_see_the_agent_finish(page):
    shop = Shop()
    step = shop.work("order-7", amount=250)
    page.goto("/approvals")
    page.locator(".entry", has_text="order-7").click()
    expect(page).to_have_url(re.compile(step.approval_id))
    expect(page.locator(".exact")).to_contain_text("amount250")
    expect(page.locator(".lead-up .pill").first).to_have_text("waiting")
    assert shop.paid == []

    page.get_by_label("Reason").fill("It arrived broken.")
    page.get_by_role("button", name="Approve").click()

    expect(page.get_by_text("It runs when the application resumes it.")).to_be_visible()
    assert shop.work("order-7", amount=250).ok
    expect(page.locator(".lead-up .pill").first).to_have_text("completed")
    assert shop.paid == [("order-7", 250)]
    assert lusser.Approvals().get(step.approval_id).reason == "It arrived broken."


def test_compare_two_versions(page):
    two_versions("compared")
    lookup("compared", "compared-v0", version="v0", success=True)
    page.goto("/compare?agent=compared")
    verdict = page.locator(".verdict h2")
    expect(verdict).to_have_text("v2 is better than v1")
    expect(page.get_by_text("0 lost, 12 won")).to_be_visible()

    choose(page, "Base", "v0")

    expect(verdict).to_have_text("Cannot tell v2 from v0")
    expect(page).to_have_url(re.compile("base=v0"))


def test_run_a_query_and_download_it(page):
    five_steps("queried", "queried")
    page.goto("/sql")
    query = (
        "select tool, confidence from steps where run_id = 'queried' and low_confidence order by 1"
    )

    page.get_by_role("textbox", name="Query").fill(query)
    page.get_by_role("button", name="Run").click()

    expect(page.locator(".result td")).to_have_text(["tool_3", "0.61", "tool_5", "0.52"])
    expect(page.locator(".mark-rect path")).to_have_count(2)
    assert download(page) == [["tool", "confidence"], ["tool_3", "0.61"], ["tool_5", "0.52"]]


def test_open_a_shared_link(page, browser, site):
    five_steps("shared", "shared & 5%")
    lookup("shared", "shared-bad", fails=True)
    page.goto("/runs?agent=shared")
    expect(page.locator("a.cover")).to_have_count(2)
    choose(page, "Any flag", "low confidence")
    expect(page.locator("a.cover")).to_have_count(1)
    page.locator("a.cover").click()
    page.locator("[data-step='4']").click()
    expect(page.locator(".details")).to_contain_text("Step 4")

    with window(browser, site[1], timezone_id="Asia/Tokyo") as colleague:
        colleague.goto(page.url)
        expect(colleague.locator(".entry[aria-current] .mark")).to_have_text("4")
        expect(colleague.locator(".summary")).to_contain_text("JST")
        colleague.locator(".run-title").get_by_role("link", name="Runs").click()
        expect(colleague.locator("a.cover")).to_have_count(1)
    page.go_back()
    expect(page.locator(".details")).to_contain_text("Step 3")


def test_hostile_text_is_literal_on_every_page_and_fetches_nothing(page, site):
    approval = hostile()
    History().judge(HOSTILE, False, judged_by=HOSTILE, note=HOSTILE)
    asked = []
    page.context.on("request", lambda request: asked.append(request.url))
    page.on("websocket", lambda stream: asked.append(stream.url))

    def check(where=".lusser"):
        expect(page.locator(where, has_text=HOSTILE[:55]).first).to_be_visible()
        page.wait_for_selector("[data-test-script-state=notRunning]")
        expect(page.locator("img, em, .katex, a[href*='127.0.0.1:9/']")).to_have_count(0)

    page.goto(f"/?task={quote(HOSTILE)}")
    check(".short-list")
    page.get_by_role("combobox", name="All agents").click()
    check("[role=option]")
    page.keyboard.press("Escape")
    for title, where in (("Tools", "td"), ("Confidence", ".chip"), ("Compare", "td")):
        go(page, title)
        check(where)
    go(page, "Approvals")
    page.locator(f"a[href*='{approval}']").click()
    check(".exact")
    go(page, "SQL")
    name = HOSTILE.replace('"', '""')
    query = f"""select input as "{name}", 1 as "{name} n" from runs where input like '=%'"""
    page.get_by_role("textbox", name="Query").fill(query)
    page.get_by_role("button", name="Run").click()
    check(".result td")
    page.locator(".mark-rect path").last.hover()
    assert {row[0] for row in download(page)} == {f"'{HOSTILE}"}
    go(page, "Runs")
    check("a.cover")
    assert not [cell for row in download(page) for cell in row if cell.startswith("=")]
    page.locator("tr", has=page.locator(".pill.bad")).locator("a.cover").click()
    check(".details")
    for tab, where in (("Beside a good run", ".beside"), ("Raw spans", ".details .data")):
        page.get_by_role("link", name=tab).click()
        expect(page.locator(".tabs [aria-current]")).to_have_text(tab)
        check(where)
    page.get_by_role("button", name="Failure").click()
    check(".notice.good")

    hosts = {urlsplit(url).netloc for url in asked if not url.startswith(("data:", "blob:"))}
    assert hosts == {urlsplit(site[1]).netloc}


def test_sign_in_judge_and_sign_out(browser, home):
    token = Tokens(home).add("maria", ["read", "review"])
    five_steps()
    with serving(home, "--require-token") as (_, url), window(browser, url) as page:
        page.goto("/run?run=five")
        page.get_by_label("Token").fill(token)
        page.get_by_role("button", name="Sign in").click()

        page.get_by_role("button", name="Failure").click()
        expect(page.get_by_text("says maria")).to_be_visible()

        page.get_by_role("button", name="Sign out").click()
        expect(page.get_by_label("Token")).to_be_visible()


def test_a_reviewer_scores_a_step_finds_the_run_by_it_and_takes_it_back(page):
    for run_id in ("scored", "unscored"):
        lookup("scoring", run_id, fails=True)
    History().score("scored", "thumbs", False, source="user", comment=HOSTILE)
    page.goto("/run?agent=scoring&run=scored")
    card, save = page.locator(".scores"), page.get_by_role("button", name="Save score")
    expect(card).to_contain_text(f"thumbsfalse says the user: {HOSTILE}")

    page.get_by_text("Add a score").click()
    for label, text in (("Score", "tone"), ("Value", "curt"), ("Step", "3")):
        card.get_by_label(label).fill(text)
    save.click()
    expect(page.locator(".toast")).to_contain_text("This run has 2 steps.")
    card.get_by_label("Step").fill("2")
    page.keyboard.press("Enter")

    expect(card).to_contain_text("tonecurt on step 2,")
    expect(card.get_by_label("Score")).to_have_value("")
    assert not History().run("scored")["verified"][0].as_py()
    go(page, "Scores")
    page.locator("tr", has_text="curt").locator(".chip a").click()
    expect(page.locator("a.cover")).to_have_count(1)
    page.locator("a.cover").click()
    page.get_by_role("button", name="Remove").click()
    expect(card).not_to_contain_text("curt")
    expect(card).to_contain_text("thumbsfalse")
