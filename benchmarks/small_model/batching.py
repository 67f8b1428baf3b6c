"""Runs many agents at once against one local model, and keeps each answer on disk."""

import asyncio
import hashlib
import json
from collections import Counter
from collections.abc import Awaitable, Callable, Iterable
from itertools import groupby
from pathlib import Path
from typing import Any, TypeVar

from benchmarks.small_model import prompts
from lusser.agent import Reply

T = TypeVar("T")
Request = tuple[str, str, int]  # the shared prefix, the rest of the prompt, and which sample
Generate = Callable[[str, list[tuple[str, int]]], list[dict[str, Any]]]
Answer = Callable[[list[prompts.Json], list[prompts.Json]], Awaitable[Reply]]
BATCH = 40


class Batcher:
    """A request that was answered before, in any arm, gets the same answer at no cost."""

    def __init__(self, name: str, generate: Generate, answers: Path) -> None:
        self.name, self._generate, self._file = name, generate, answers
        lines = answers.read_text().splitlines() if answers.exists() else []
        self._answers: dict[str, dict[str, Any]] = dict(map(json.loads, lines))
        self._asking: list[tuple[Request, asyncio.Event]] = []

    def model(self) -> Answer:
        """For one run. Its first answer to a prompt is greedy, and any further one is sampled."""
        asked: Counter[tuple[str, str]] = Counter()

        async def answer(messages: list[prompts.Json], tools: list[prompts.Json]) -> Reply:
            prompt = prompts.prefix(tools), prompts.conversation(messages)
            request = (*prompt, asked[prompt])
            asked[prompt] += 1
            if self._key(request) not in self._answers:
                self._asking.append((request, answered := asyncio.Event()))
                await answered.wait()
            return prompts.reply(prompt[1], self._answers[self._key(request)])

        return answer

    async def gather(self, runs: Iterable[Awaitable[T]]) -> list[T]:
        """Generate whenever every unfinished run is waiting for the model."""
        tasks = [*map(asyncio.ensure_future, runs)]
        while unfinished := sum(not task.done() for task in tasks):
            if len(self._asking) == unfinished:
                self._answer_all()
            await asyncio.sleep(0.01)
        return [task.result() for task in tasks]

    def _answer_all(self) -> None:
        asking, self._asking = self._asking, []
        requests = sorted({request for request, _ in asking}, key=lambda r: (r[0], len(r[1]), r))
        for prefix, group in groupby(requests, lambda request: request[0]):
            alike = [*group]
            batches = -(-len(alike) // BATCH)
            for at in range(batches):
                batch = alike[at * len(alike) // batches : (at + 1) * len(alike) // batches]
                made = self._generate(prefix, [request[1:] for request in batch])
                new = dict(zip(map(self._key, batch), made, strict=True))
                self._answers |= new
                with self._file.open("a") as file:
                    file.writelines(f"{json.dumps(pair)}\n" for pair in new.items())
        for _, answered in asking:
            answered.set()

    def _key(self, request: Request) -> str:
        return hashlib.sha256(json.dumps([self.name, *request]).encode()).hexdigest()
