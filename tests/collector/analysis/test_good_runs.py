import json

import pytest

from lusser_collector.analysis.good_runs import first_difference
from tests.collector.analysis.samples import one, run, step, store

WORDS = "I should look at the order before I do anything else"


def call(tool, status="ok", **arguments):
    return {
        "tool": tool,
        "status": status,
        "arguments": json.dumps(arguments),
        "read_only": tool in ("think", "find"),
        "result_preview": "" if tool == "think" else "fine",
    }


THINK, FIND, MAIL = call("think", thought="Hm"), call("find", id=1), call("mail", body=WORDS)
BOOK = call("book", seat="A", legs=[{"day": 1}, {"day": 2}])
LATE = call("book", seat="A", legs=[{"day": 1}, {"day": 3}])


@pytest.mark.parametrize(
    ("ours", "good", "steps", "arguments", "words"),
    [
        ([THINK, FIND, LATE], [BOOK], (3, 1), ("legs",), "legs[1].day is 3 here, and 2 in"),
        ([call("book", seat="A")], [BOOK], (1, 1), ("legs",), "legs is missing here"),
        ([call("mail", body=f"{WORDS}!"), LATE], [MAIL, BOOK], (2, 2), ("legs",), "legs"),
        ([call("mail", body=f"{WORDS}!")], [MAIL], (1, 1), ("body",), "body is"),
        ([LATE], [call("book", seat="B"), BOOK], (1, 2), ("legs",), "legs[1].day"),
        ([BOOK, BOOK], [BOOK], (2, None), (), "made no such call"),
        ([FIND, MAIL], [BOOK, MAIL], (3, 1), (), "left out a call to book"),
        ([LATE | {"status": "failed"}], [BOOK], (1, 1), ("legs",), "did not go through"),
        ([LATE | {"status": "failed"}, THINK, BOOK], [BOOK], (None, None), (), "same changes"),
        ([MAIL, BOOK], [BOOK, MAIL], (1, 1), (), "another order"),
        ([call("pay", sum=5.0)], [call("pay", sum=5)], (None, None), (), "same changes"),
        ([THINK, call("find", id=2)], [FIND], (2, 1), ("id",), "id is 2 here"),
        ([], [], (None, None), (), "same calls"),
    ],
)
def test_the_first_effect_that_differs(ours, good, steps, arguments, words):
    numbered = ([it | {"step": n} for n, it in enumerate(side, 1)] for side in (ours, good))
    found = first_difference(*numbered)

    assert ((found.step, found.good_step), found.arguments) == (steps, arguments)
    assert words in found.sentence


def test_the_good_run_is_of_the_same_agent():
    history = store(
        [
            run(False, step(), task="t", agent="a", id="bad"),
            run(None, step(), task="t", agent="a", id="unverified"),
            run(True, step(), task="t", agent="b", id="another"),
            run(False, step(), task="t", agent="c", id="alone"),
        ]
    )
    assert one(history.good_run("bad"))["run_id"] == "unverified"
    assert not history.good_run("alone")
