"""Words for findings: the tool and the argument concerned, and sentences for a person to check."""

from collections.abc import Sequence
from typing import NamedTuple

from lusser.rules.signals import SIGNALS
from lusser_collector.derive.digest import BITS
from lusser_collector.risk.findings import Findings, Kind

# The view `runs` splits at the first of these, and puts a run's id in the place of the others.
# No name holds them, because Python counts them as white space.
_SEPARATOR, _PEER, _FAILED_PEER = "\x1d", "\x1e", "\x1f"

_DIFFERENCES = {
    Kind.MISSING_EFFECT: "{peer} made a call to `{tool}` that this run did not make.",
    Kind.EXTRA_EFFECT: "Step {step} is a call to `{tool}` that {peer} did not make.",
    Kind.DIFFERING_ARGUMENT: "Step {step} called `{tool}` with {argument} than {peer} did.",
    Kind.TOOL_ERROR: "{peer} made a call to `{tool}` that failed in this run.",
}
_SAME_AS_FAILED = f"A run with a similar request and the same effects failed ({_FAILED_PEER})."
_NO_FAULT = (
    "No single fault stands out. The risk rests on the run's length, tools and closing words, "
    "and on runs with similar requests."
)


class Explanation(NamedTuple):
    finding: str | None
    finding_tool: str | None
    finding_argument: str | None
    reasons: str


def explain(
    findings: Findings, signals: Sequence[int], names: Sequence[str], peer_names: Sequence[str]
) -> list[Explanation]:
    """`names` has each run's `Digest.names`, and `peer_names` those of the reference runs."""
    known: dict[tuple[object, ...], Explanation] = {}  # Many runs share their words.
    explained = []
    for finding, bits, own in zip(findings.tolist(), signals, names, strict=True):
        kind, line, argument, step, peer, peer_is_good, failed_peer = finding
        lines = peer_names[peer] if kind == Kind.MISSING_EFFECT else own
        call = lines.split("\n")[line] if line >= 0 else None
        good = peer_is_good if peer >= 0 else None
        key = (kind, call, argument, step, good, failed_peer >= 0, bits)
        explained.append(known.get(key) or known.setdefault(key, _explain(*key)))
    return explained


def with_reasons(explanation: Explanation, sentences: list[str]) -> Explanation:
    """Puts these sentences first."""
    if not sentences or explanation.reasons != _NO_FAULT:
        sentences = [*sentences, explanation.reasons]
    return explanation._replace(reasons=_SEPARATOR.join(sentences))


def _explain(
    kind: int,
    call: str | None,
    place: int,
    step: int,
    peer_is_good: bool | None,
    has_failed_peer: bool,
    signals: int,
) -> Explanation:
    tool, *arguments = call.split("\t") if call else [""]
    argument = arguments[place] if 0 <= place < len(arguments) else ""
    sentences = []
    if peer_is_good is not None:
        which = "a good" if peer_is_good else "an unjudged"
        sentence = _DIFFERENCES[Kind(kind)].format(
            peer=f"{which} run with a similar request ({_PEER})",
            step=step,
            tool=tool,
            argument=f"a different `{argument}`" if argument else "different arguments",
        )
        sentences.append(sentence[0].upper() + sentence[1:])
    if has_failed_peer:
        sentences.append(_SAME_AS_FAILED)
    sentences += [SIGNALS[name].sentence for name, bit in BITS.items() if signals & bit]
    finding = Kind(kind).name.lower() if kind else None
    return Explanation(
        finding, tool or None, argument or None, _SEPARATOR.join(sentences) or _NO_FAULT
    )
