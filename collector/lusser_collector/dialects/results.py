"""The one rule for whether a tool's result says that the call failed, in spans and in files."""

import re
from typing import Any

from lusser_collector.common.records import Json
from lusser_collector.dialects.values import boolean, count, first, parsed, python_literal, text

_ERROR_TEXT = re.compile(
    r"""\s*(?:
        (?:Error|ERROR)\b(?![- ](?:rate|count|log|free|handling|budget|report|summary)s?\b)
        | (?i:(?:tool\ |mcp\ )?(?:error|exception|fatal)(?::|\ -?\d+:) | \[error\])
        | [\w.]{1,100}(?:Error|Exception)(?::|\(['"])
        | An\ (?:unexpected\ )?(?:error|exception)\ (?:has\ )?occurred
        | Traceback\ \(most\ recent\ call\ last\)
        | Exit\ code:?\ [1-9]
        | <tool_use_error> | Failed\ to\ \w | Tool\ (?:call\ |execution\ )?failed\b
        | \{\s*"error"\s*:\s*(?:"[^"]|\{\s*")  # JSON that was cut short
    )""",
    re.X,
)
# Python's notation is slow to parse.
_PYTHON_HINT = re.compile(r"rror|False|fail|code'|status': '?[45]|timed?_?out|exception", re.I)
_LIST_OF_BLOCKS = re.compile(r'\s*\[\s*\{\s*"(?:t|error")')
_FLAGS = {  # and whether true means failure
    **dict.fromkeys(("is_error", "isError", "failed"), True),
    **dict.fromkeys(("success", "Success", "ok", "succeeded", "successful"), False),
    **dict.fromkeys(("is_success", "isSuccess"), False),
}
_ERRORS = (
    *("error", "Error", "errorText", "error_message", "errorMessage", "error_msg", "err"),
    *("error_code", "errorCode", "exception"),
)
_STATUSES = ("status", "Status", "result", "state", "outcome")
_EXIT_CODES = ("exit_code", "exitCode", "returncode", "return_code")
_HTTP_CODES = ("status_code", "statusCode", "http_status", "status")
_WRAPPERS = ("result", "output", "response", "content", "text", "value", "json", "data")
_TELLING = frozenset((*_FLAGS, *_ERRORS, *_STATUSES, *_EXIT_CODES, *_HTTP_CODES, *_WRAPPERS)) | {
    "code",
    "errors",
    "type",
}
_FAILED = ("error", "errored", "fail", "failure", "failed", "exception", "timeout", "timed_out")
_NOTHING = re.compile(r"|none|null|false|0+|200|n/a|ok|success|no error|nan|\[\]|\{\}", re.I)
_ID = re.compile(r"(?:.*_)?(?:id|ID)|.*(?:Id|ID)")
# Fields that a wrapper adds about the call itself. They say nothing about what was returned.
_ABOUT_CALL = re.compile(
    r"""(?:request|call|tool_?call|tool_?use|trace|span|correlation)_?id | tool(?:_?name)? | name
    | type | meta(?:data)? | timestamp | (?:duration|latency|elapsed|execution_?time)\w*""",
    re.I | re.X,
)
_ONLY_ERRORS = {"errors", "extensions", "message"}
_MAX_WRAPPING = 3


def reported_error(result: Any, depth: int = 0) -> str | None:
    """The error that a result reports, or None if the call seems to have worked."""
    value = result
    if type(result) is str:
        start = result[:20].lstrip()
        if start.startswith(("{'", "[{'")):
            value = python_literal(result) if _PYTHON_HINT.search(result, 0, 2000) else None
        elif start.startswith(("{", '"')) or _LIST_OF_BLOCKS.match(result):
            value = parsed(result)
        if type(value) is str:
            return value if _ERROR_TEXT.match(value) else None
    if type(value) is list and value and type(value[0]) is dict:
        value = _opening_block(value)
        return reported_error(value, depth + 1) if value and depth < _MAX_WRAPPING else None
    if type(value) is not dict or _TELLING.isdisjoint(value):
        return None
    failed = stated_failure(value)
    if failed is None:
        failed = _has_failing_code(value) or None
    if failed is not None:
        return (stated_error(value) or _explanation(value) or text(result)) if failed else None
    if depth < _MAX_WRAPPING and all(key in _WRAPPERS or _is_about_call(key) for key in value):
        wrapped = (value[key] for key in (*_WRAPPERS, "metadata") if key in value)
        return next(filter(None, (reported_error(it, depth + 1) for it in wrapped)), None)
    return None


def _opening_block(items: list[Any]) -> Any:
    """The first of some blocks of text, or an error alone in its list. A record is neither."""
    if len(items) == 1:
        return items[0] if items[0].keys() == {"error"} else items[0].get("text")
    return items[0].get("text") if items[0].get("type") == "text" else None


def _is_about_call(key: Any) -> bool:
    return bool(_ABOUT_CALL.fullmatch(str(key)))


def stated_failure(fields: Json) -> bool | None:
    """Whether the fields say that the call failed. None if they do not say.

    A status of success is no answer, since frameworks give it to any call that did not raise.
    """
    for name, means_failure in _FLAGS.items():
        if name in fields and (flag := _flag(fields[name], name)) is not None:
            return flag == means_failure
    if any(_is_error(fields[name]) for name in _ERRORS if name in fields):
        return True
    if any(_is_failed(fields, name) for name in _STATUSES if name in fields):
        return True
    return False if fields.get("error") is False else None


def stated_error(fields: Json) -> str | None:
    for name in _ERRORS:
        if _is_error(error := fields.get(name)) and type(error) in (str, dict, list):
            message = error.get("message") if type(error) is dict else None
            return None if boolean(error) else text(message or error)
    return None


def says_failure(status: Any) -> bool:
    return isinstance(status, str) and status.strip().lower() in _FAILED


def _flag(value: Any, name: str) -> bool | None:
    """A number under a name such as `succeeded` is a count."""
    is_count = type(value) is int and name in ("failed", "succeeded", "successful")
    return None if is_count or type(value) in (dict, list) else boolean(value)


def _is_error(value: Any) -> bool:
    if type(value) is str:
        return not _NOTHING.fullmatch(value.strip())
    if type(value) is dict:
        return any(_is_error(it) if type(it) is str else it for it in value.values())
    return type(value) is not float and bool(value)  # A fraction is a measure, such as a residual.


def _is_failed(fields: Json, name: str) -> bool:
    """A call that looks up a failed payment has worked. An id shows that it returned a record."""
    if not says_failure(status := fields[name]):
        return False
    is_message = not fields.keys().isdisjoint(("role", "tool_call_id", "toolCallId", "toolUseId"))
    is_plain = status.lower() == "error" and name not in ("state", "outcome")
    is_record = any(_ID.fullmatch(str(key)) and not _is_about_call(key) for key in fields)
    return is_message or is_plain or not is_record


def _has_failing_code(fields: Json) -> bool:
    kind = fields.get("type")
    if kind == "error" or (type(kind) is str and kind.endswith("tool_result_error")):
        return True
    # A linter's errors are its findings, so these count only where nothing else was returned.
    given = {key for key in fields if fields[key]}
    if type(fields.get("errors")) is list and {"errors"} <= given <= _ONLY_ERRORS:
        return True
    if given == {"code", "message"}:  # Beside other fields, a code may be anything.
        return 400 <= (count(fields["code"]) or 0) < 600
    exit_code = first(fields, *_EXIT_CODES)
    if exit_code is None and type(metadata := fields.get("metadata")) is dict:
        exit_code = metadata.get("exit_code")
    if exit_code is not None:
        return count(str(exit_code).removeprefix("-")) not in (None, 0)
    return 400 <= (count(first(fields, *_HTTP_CODES)) or 0) < 600


def _explanation(fields: Json) -> str | None:
    found = first(fields, "message", "detail", "reason", "content", "stderr")
    if type(found) is list and all(type(block) is dict and "text" in block for block in found):
        return "\n".join(str(block["text"]) for block in found)
    return found if type(found) is str else None
