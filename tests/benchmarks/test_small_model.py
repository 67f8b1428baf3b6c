"""The benchmark's tasks, parsing and scoring, with functions in place of the model."""

import asyncio
import json
import re

import pytest

from benchmarks.small_model import arms, desks, orders, prompts
from benchmarks.small_model.batching import Batcher
from lusser_collector import History


def made(text, ended=True):
    return {"tokens": [(text, -0.5)], "read": 10, "ended": ended}


def batcher_of(answer, folder):
    """`answer` gets a request's prefix and text, and gives what follows the opening of a call."""

    def generate(prefix, requests):
        return [made(answer(prefix, text)) for text, _ in requests]

    return Batcher("stand-in", generate, folder / "answers.jsonl")


def outcomes():
    found = History().sql("select version, outcome, count(*) from runs group by all order by all")
    return [tuple(row.values()) for row in found.to_pylist()]


@pytest.mark.parametrize("task", orders.tasks(16), ids=lambda task: task.name)
def test_a_task_is_done_by_its_own_change_and_no_other(task):
    tools = {tool.name: tool for tool in task.tools()}
    [(id, wanted)] = [(id, order) for id, order in task.wanted.items() if order != task.orders[id]]
    if task.expected_tools[0] == "find_order":
        assert tools["find_order"](re.search(r"\w+@example.com", task.request)[0])["order_id"] == id
    else:
        assert id[2:] in task.request
    values = {"refund_order": [wanted.refunded], "set_quantity": [wanted.quantity]}
    values |= {"set_shipping": [wanted.speed], "cancel_order": []}
    change = task.expected_tools[-1]

    assert not task.is_done()
    tools[change](id, *values[change])
    assert task.is_done()
    tools["cancel_order"](next(other for other in task.orders if other != id))
    assert not task.is_done()


def test_more_tasks_begin_with_the_same_ones():
    assert orders.tasks(64)[:20] == orders.tasks(20)


@pytest.mark.parametrize(
    ("text", "name", "arguments"),
    [
        ('find", "arguments": {"a": {"b": 1}}}\n', "find", '{"a": {"b": 1}}'),
        ('find", "arguments": {"a": 1}', "find", '{"a": 1'),
        ('find", "a": 1}', "find", '{"a": 1}'),
        ("find", "", '{"name": "find'),
    ],
)
def test_a_call_is_read_as_it_was_written(text, name, arguments):
    [call] = prompts.reply(prompts.CALL_OPENING, made(text)).calls
    assert (call.name, call.arguments) == (name, arguments)


def test_text_is_an_answer_and_running_out_of_tokens_is_a_cut():
    answer = prompts.reply("assistant\n", made("Done."))
    assert (answer.text, answer.calls, answer.cut_off) == ("Done.", [], False)
    assert prompts.reply(prompts.CALL_OPENING, made("find", ended=False)).cut_off


def test_only_repair_saves_a_model_that_errs_first_and_answers_are_kept(tmp_path):
    asked = []

    def answer(_, text):
        asked.append(text)
        id = re.search(r"A-\d+", text)[0] if "Error:" in text else "mine"
        call = f'cancel_order", "arguments": {json.dumps({"order_id": id})}}}'
        return "Done." if "Result:" in text else call

    for on in (False, True):
        asyncio.run(arms.repair(batcher_of(answer, tmp_path), 2, on))

    assert outcomes() == [("repair-off", "stopped", 2), ("repair-on", "completed", 2)]
    assert len(asked) == len(set(asked)) == 6


@pytest.mark.parametrize("arm", arms.CHOICES)
def test_only_the_wanted_tool_is_a_right_choice(tmp_path, monkeypatch, arm):
    cases = [case for case in desks.requests() if case[2] in ("cancel_order", "gift_wrap")]
    monkeypatch.setattr(desks, "requests", lambda: cases)

    def answer(prefix, _):
        routes = "orders_desk" in prefix
        handed = 'orders_desk", "arguments": {"request": "Cancel."}}'
        return handed if routes else 'cancel_order", "arguments": {}}'

    asyncio.run(arms.choice(batcher_of(answer, tmp_path), arm))

    assert outcomes() == [(arm, "completed", 2), (arm, "failed", 2)]


def test_a_router_that_guesses_a_tool_it_was_not_offered_is_wrong(tmp_path, monkeypatch):
    monkeypatch.setattr(desks, "requests", lambda: [("Cancel.", "orders_desk", "cancel_order")])
    cut_off = made('cancel_order", "arg', ended=False)
    batcher = Batcher("stand-in", lambda *_: [cut_off], tmp_path / "answers.jsonl")

    asyncio.run(arms.choice(batcher, "routed-20"))

    assert outcomes() == [("routed-20", "failed", 1)]
