"""A long list is drawn a stretch at a time."""

from collections.abc import Callable

from lusser_dashboard.markup import Content
from lusser_dashboard.parts import anchor

MOST_ENTRIES = 600  # drawn at once


def window(
    total: int, chosen: int, line: Callable[[int], Content], link: Callable[[int], str]
) -> Content:
    """The stretch of a long list that holds the chosen line, with links to the rest."""
    start = stretch(chosen) * MOST_ENTRIES
    end = min(total, start + MOST_ENTRIES)
    return [
        start > 0 and anchor(f"↑ {start:,} earlier", link(start - 1), "more"),
        [line(at) for at in range(start, end)],
        end < total and anchor(f"↓ {total - end:,} later", link(end), "more"),
    ]


def stretch(chosen: int) -> int:
    """The number of the stretch that holds this line."""
    return chosen // MOST_ENTRIES
