"""Decisions at a person's speed, and what a refresh must leave alone, in Chromium."""

import pytest

import lusser
from lusser_collector import History
from lusser_collector.server.tokens import Tokens
from tests.dashboard.histories import Shop, lookup
from tests.dashboard.test_journeys import expect, serving, window

pytestmark = pytest.mark.slow


def sign_in(page, token):
    page.goto("/approvals")
    page.get_by_label("Token").fill(token)
    page.get_by_role("button", name="Sign in").click()
    expect(page.locator("h1")).to_have_text("Approvals")


@pytest.fixture(scope="module")
def tab(browser, tmp_path_factory):
    """One server and one signed-in tab for all. Tests keep apart by their agent's name."""
    home = tmp_path_factory.mktemp("timing")
    token = Tokens(home).add("maria", ["read", "review"])
    with serving(home, "--require-token") as (_, url), window(browser, url) as page:
        sign_in(page, token)
        yield page, home, url, token


@pytest.fixture
def page(tab, home, monkeypatch):
    page, served, *_ = tab
    monkeypatch.setenv("LUSSER_HOME", str(served))
    yield page
    assert page.get_by_test_id("stException").all_inner_texts() == []


def button(page, name):
    return page.get_by_role("button", name=name, exact=True)


def open_first_of(page, agent):
    for number in range(3):
        lookup(agent, f"{agent}-{number}", fails=True)
    page.goto(f"/run?agent={agent}&run={agent}-2")
    expect(button(page, "Failure")).to_be_enabled()


def verdicts(agent):
    sql = "select run_id, success, note from verdicts where starts_with(run_id, ?) order by 1 desc"
    return [tuple(row.values()) for row in History().sql(sql, [agent]).to_pylist()]


def shows(page, run_id):
    expect(page.locator(".run-title code")).to_have_text(run_id)
    expect(page.locator(f"form[data-keep='form run {run_id}']")).to_be_visible()


def test_typing_straight_after_a_verdict_is_its_note(page):
    open_first_of(page, "typed")

    button(page, "Failure").click()
    page.keyboard.type("should ask first, just ")
    expect(button(page, "Undo")).to_be_visible()
    page.keyboard.type("fails\n")

    shows(page, "typed-1")
    expect(button(page, "Failure")).to_be_enabled()
    # With the cursor in no field, and in one task, so that a slow machine puts no pause in it.
    page.evaluate(
        """() => [..."looks fine so far"].forEach((key) =>
            document.body.dispatchEvent(new KeyboardEvent("keydown", { key, bubbles: true })))"""
    )
    button(page, "Success").click()
    expect(button(page, "Undo")).to_be_visible()
    assert verdicts("typed")[0] == ("typed-2", False, "should ask first, just fails")
    assert [verdict[:2] for verdict in verdicts("typed")[1:]] == [("typed-1", True)]


def test_a_held_key_gives_one_verdict_which_can_be_undone(page):
    open_first_of(page, "held")

    for is_drawn in (False, True):
        for _ in range(20):
            page.keyboard.down("s")
        if not is_drawn:
            expect(button(page, "Undo")).to_be_visible()
    page.keyboard.up("s")

    expect(page.get_by_label("Note")).to_have_value("")
    assert verdicts("held") == [("held-2", True, None)]
    button(page, "Undo").dblclick()
    expect(page.get_by_text("No verdict yet")).to_be_visible()
    assert verdicts("held") == []


def test_a_double_click_gives_one_verdict_with_its_note(page):
    open_first_of(page, "double")
    page.keyboard.type("nWrong order.")
    box = button(page, "Failure").bounding_box()

    button(page, "Failure").dblclick()
    expect(button(page, "Undo")).to_be_visible()
    assert button(page, "Failure").bounding_box()["x"] == box["x"]
    button(page, "Failure").click(force=True)  # the second half of a slow double click
    page.keyboard.press("Enter")

    shows(page, "double-1")
    assert verdicts("double") == [("double-2", False, "Wrong order.")]


def test_a_refresh_and_back_leave_the_scroll_the_focus_and_the_note(page):
    pane, note = page.locator(".timeline"), page.get_by_label("Note")
    with lusser.run("running", run_id="running") as run:
        for number in range(40):
            run.record("read", {"line": number}, number)
        page.goto("/run?run=running")
        expect(page.locator(".entry.step")).to_have_count(40)
        note.fill("half a note")
        note.press("ArrowLeft")
        scroll(pane, 600)

        run.record("read", {"line": 40}, failure=OSError("gone"))
    expect(page.locator(".entry.step")).to_have_count(41)

    expect(pane).to_have_js_property("scrollTop", 600)
    expect(page.locator(".details h2")).to_have_text("Step 1 read")
    page.keyboard.type("ic")
    expect(note).to_have_value("half a notice")
    page.locator("nav").get_by_role("link", name="Approvals").click()
    expect(page.locator("h1")).to_have_text("Approvals")
    page.go_back()
    expect(note).to_have_value("half a notice")


def scroll(pane, top):
    pane.evaluate(
        "(pane, top) => new Promise((done) => { pane.onscroll = done; pane.scrollTop = top; })", top
    )


def test_nothing_is_approved_that_is_not_on_screen(page):
    shop = Shop("listed")
    ids = [shop.work(f"P-{number}", amount=number).approval_id for number in range(16)]
    page.goto(f"/approvals?id={ids[5]}")
    expect(button(page, "Approve")).to_be_enabled()

    # Both clicks come in one task, so the page cannot have changed between them.
    page.evaluate(
        """(id) => {
            document.querySelector(`a.entry[href*='${id}']`).click();
            document.querySelector("button[value=approved]").click();
        }""",
        ids[6],
    )

    expect(page.locator(".toast")).to_contain_text("nothing was recorded")
    expect(page.locator(".exact")).to_contain_text("P-6")
    expect(button(page, "Approve")).to_be_enabled()
    scroll(page.locator(".pane"), 150)
    page.keyboard.type("nIt broke.\n")
    shop.work("P-late")
    expect(page.locator(".entry", has_text="P-late")).to_have_count(1)
    expect(page.locator(".pane")).to_have_js_property("scrollTop", 150)
    assert lusser.Approvals().answered() == []

    button(page, "Approve").dblclick()

    expect(page.locator(".request")).to_contain_text("Approved by maria")
    expect(page.locator(".toast.good")).to_have_text("Approved refund amount=6, order=P-6")
    assert [(it.id, it.reason) for it in lusser.Approvals().answered()] == [(ids[6], "It broke.")]


def test_a_request_fits_a_phone_and_a_sign_out_in_another_tab_refuses_it(page, tab, browser):
    _, _, url, token = tab
    id = Shop("phone").work("order-9").approval_id
    with window(browser, url) as phone:
        sign_in(phone, token)
        phone.set_viewport_size({"width": 390, "height": 700})
        phone.goto(f"/approvals?id={id}")
        expect(button(phone, "Approve")).to_be_enabled()
        for part in (phone.locator(".exact"), button(phone, "Approve")):
            expect(part).to_be_in_viewport(ratio=1)
        phone.locator("nav").get_by_role("link", name="SQL").click(trial=True)  # not covered

        # The request is held until the other tab has signed out, before any refresh can notice.
        held = []
        phone.route("**/decide", lambda route: held.append(route))
        with phone.expect_request("**/decide"):
            button(phone, "Approve").click()
        other = phone.context.new_page()
        other.goto("/approvals")
        other.get_by_role("button", name="Sign out").click()
        expect(other.get_by_label("Token")).to_be_visible()
        with phone.expect_response("**/decide") as answer:
            held[0].continue_()

        assert answer.value.status == 403
    assert lusser.Approvals().get(id).state == "pending"
