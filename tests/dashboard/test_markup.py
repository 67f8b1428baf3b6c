from html.parser import HTMLParser

from hypothesis import given
from hypothesis import strategies as st

from lusser_dashboard.markup import el
from lusser_dashboard.parts import as_text


@given(st.text(st.sampled_from("<>&\"'=/ !-;#a\né")))
def test_any_text_comes_back_as_that_text(text):
    tags, data, parser = [], [], HTMLParser()
    parser.handle_starttag = lambda *tag: tags.append(tag)
    parser.handle_data = data.append

    parser.feed(el("p", [text], title=text))

    assert (tags, "".join(data)) == ([("p", [("title", text)])], text)


def test_marks_that_hide_or_reorder_text_are_spelled_out():
    assert el("p", "pay \u202e901\x00") == r"<p>pay \u202e901\x00</p>"


def test_an_approver_can_tell_text_from_other_values():
    values = ["100", 100, "", "null", None, "plain words"]
    assert [*map(as_text, values)] == ['"100"', "100", '""', '"null"', "null", "plain words"]
