"""Formats an exception's stack trace. Frames are costly to format, and failures repeat."""

import traceback

_MOST_REMEMBERED = 256
_frames: dict[tuple[object, ...], str] = {}


def format_stack(error: BaseException) -> str:
    """The same text as `traceback.format_exception` gives."""
    chained = error.__cause__ or error.__context__ or isinstance(error, BaseExceptionGroup)
    if chained or not error.__traceback__:
        return "".join(traceback.format_exception(error))
    places, step = [], error.__traceback__
    while step:
        code = step.tb_frame.f_code
        places.append((code.co_filename, code, step.tb_lasti))
        step = step.tb_next  # type: ignore[assignment]
    if (frames := _frames.get(key := tuple(places))) is None:
        if len(_frames) >= _MOST_REMEMBERED:
            _frames.clear()
        frames = _frames[key] = "".join(traceback.format_tb(error.__traceback__))
    message = "".join(traceback.format_exception_only(error))
    return f"Traceback (most recent call last):\n{frames}{message}"
