"""Generates text on one core, fast enough for thousands of requests.

Requests are batched, and all those of a batch read one copy of their shared prefix's keys and
values. `generate` in transformers would copy that prefix for each request, at every token.
"""

import zlib
from dataclasses import dataclass, field
from functools import cache
from typing import Any

import torch
from torch import Tensor
from transformers import AttentionInterface, AutoModelForCausalLM, AutoTokenizer

MOST_NEW_TOKENS = 48
TEMPERATURE = 0.7


@dataclass
class _Memory:
    """For each layer, the keys and values of the shared prefix and of each row's own tokens."""

    shared: dict[int, Tensor]
    real: Tensor  # which of each row's own tokens are not padding
    own: dict[int, Tensor] = field(default_factory=dict)

    def keep(self, rows: list[int]) -> None:
        self.real = self.real[rows]
        self.own = {layer: kept[:, rows] for layer, kept in self.own.items()}


def _attend(
    module: Any,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    _: None,
    *,
    memory: _Memory,
    **given: Any,
) -> tuple[Tensor, None]:
    layer, (rows, heads, new, width) = module.layer_idx, query.shape
    own = torch.stack([key, value]).float()
    own = memory.own[layer] = torch.cat([memory.own[layer], own], 3) if layer in memory.own else own
    shared = memory.shared.get(layer, own[:, 0, :, :0])
    groups, length = own.shape[2:4]
    asked = (query.float() * given["scaling"]).reshape(rows, groups, -1, width)
    earlier = torch.ones(new, length, dtype=torch.bool).tril(length - new)
    seen = memory.real[:, None, None] & earlier.repeat(heads // groups, 1)
    scores = [
        torch.einsum("rgqw,gpw->rgqp", asked, shared[0]),
        (asked @ own[0].mT).masked_fill_(~seen, -torch.inf),
    ]
    on_shared, on_own = torch.cat(scores, 3).softmax(3).split([shared.shape[2], length], 3)
    mixed = torch.einsum("rgqp,gpw->rgqw", on_shared, shared[1]) + on_own @ own[1]
    return mixed.reshape(query.shape).transpose(1, 2).to(query.dtype), None


class Generator:
    def __init__(self, name: str, dtype: str = "bfloat16") -> None:
        AttentionInterface.register("shared_prefix", _attend)
        self.tokenizer = AutoTokenizer.from_pretrained(name)
        self.model = AutoModelForCausalLM.from_pretrained(
            name, dtype=dtype, attn_implementation="shared_prefix"
        )
        self._prefix = cache(self._read_prefix)

    @torch.inference_mode()
    def generate(self, prefix: str, requests: list[tuple[str, int]]) -> list[dict[str, Any]]:
        """Continue `prefix` and each request's text. Sample 0 is greedy; the others are drawn."""
        shared, start = self._prefix(prefix)
        prompts = [self.tokenizer.encode(text) for text, _ in requests]
        longest = max(map(len, prompts))
        ids = torch.tensor([[0] * (longest - len(p)) + p for p in prompts])
        real = torch.arange(longest) >= torch.tensor([[longest - len(p)] for p in prompts])
        memory = _Memory(shared, real)
        dice = [torch.Generator().manual_seed(zlib.crc32(repr(r).encode())) for r in requests]
        made = [{"tokens": [], "read": start + len(p), "ended": False} for p in prompts]
        going = list(range(len(requests)))
        for _ in range(MOST_NEW_TOKENS):
            tokens = []
            for at, odds in zip(going, self._next(ids, memory, start), strict=True):
                token = _choose(odds, dice[at] if requests[at][1] else None)
                made[at]["ended"] = token == self.tokenizer.eos_token_id
                if not made[at]["ended"]:
                    made[at]["tokens"].append((self.tokenizer.decode(token), float(odds[token])))
                    tokens.append([token])
            rows = [row for row, at in enumerate(going) if not made[at]["ended"]]
            if not rows:
                break
            if len(rows) < len(going):
                memory.keep(rows)
            going, ids = [going[row] for row in rows], torch.tensor(tokens)
            memory.real = torch.cat([memory.real, torch.ones_like(ids, dtype=torch.bool)], 1)
        return made

    def _read_prefix(self, prefix: str) -> tuple[dict[int, Tensor], int]:
        ids = torch.tensor([self.tokenizer.encode(prefix)])
        memory = _Memory({}, torch.ones_like(ids, dtype=torch.bool))
        self._next(ids, memory, 0)
        return {layer: kept[:, 0] for layer, kept in memory.own.items()}, ids.shape[1]

    def _next(self, ids: Tensor, memory: _Memory, start: int) -> Tensor:
        """For each row, the log-probability of every token that could follow."""
        positions = (memory.real.cumsum(1) + start - 1)[:, -ids.shape[1] :]
        logits: Tensor = self.model(
            ids, position_ids=positions, use_cache=False, logits_to_keep=1, memory=memory
        ).logits
        return logits[:, -1].float().log_softmax(1)


def _choose(logprobs: Tensor, dice: torch.Generator | None) -> int:
    if dice is None:
        return int(logprobs.argmax())
    return int(torch.multinomial((logprobs / TEMPERATURE).softmax(0), 1, generator=dice))
