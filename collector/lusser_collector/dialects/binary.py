"""Images, audio and files, as a short note such as `[image/png]` in place of their bytes."""

import re
from typing import Any

from lusser_collector.common.records import Json
from lusser_collector.content.references import MARK
from lusser_collector.dialects.values import first, parsed, text

_KIND = re.compile(
    r"(?:input_|output_)?(image|audio|video|document|file|blob|binary|media|uri)"
    r"(?:[-_](?:url|data))?"
)
_HOLDERS = (
    *("image", "audio", "video", "document", "file", "source", "resource"),
    *("image_url", "input_audio", "inline_data", "inlineData", "file_data", "fileData"),
)
_MEDIA_TYPES = ("mime_type", "mimeType", "media_type", "mediaType")
_DATA = ("data", "bytes", "blob", "base64", "content", "url", "uri", *_HOLDERS)
_DATA_URL = re.compile(  # which may be abridged
    rf"data:([\w.+-]+/[\w.+-]+)[\w;=-]{{0,100}};base64,[\w+/=\\-]*(?:{MARK}\w{{17}})?", re.ASCII
)
_BASE64 = re.compile(r"[\w+/=\r\n-]{64}", re.ASCII)
_MARKS = (";base64,", "mime_type", "mimeType", "media_type", "mediaType", "bytes", "input_audio")
_FIELD = re.compile(r"""((?:data|bytes|blob|base64|content)["']: ?["'])[\w+/=-]{256,}""", re.ASCII)


def binary_note(part: Json) -> str | None:
    """The note for a part of a message. None if the part is no image, recording or file."""
    kind = part.get("type") or next((name for name in _HOLDERS if part.get(name)), "")
    found = _KIND.fullmatch(str(kind))
    if not found and kind not in ("inline_data", "inlineData", "fileData", "resource"):
        return None
    media_type = None
    name = text(part.get("modality")) or (found[1] if found else "file")
    for level in _levels(part):
        media_type = media_type or text(first(level, *_MEDIA_TYPES))
        if url := next(filter(None, map(_DATA_URL.match, _data(level, 200))), None):
            media_type = media_type or url[1]
        if encoding := text(level.get("format")):
            media_type = media_type or (encoding if "/" in encoding else f"{name}/{encoding}")
    return f"[{(media_type or name)[:100]}]"


def without_binary(said: str) -> str:
    """The text with a note for each data URL and encoded block. Other text is returned as it is."""
    if said.startswith(("[", "{")) and any(key in said for key in _MARKS):
        value = parsed(said)
        blocks = value if isinstance(value, list) else [value]
        if isinstance(value, str):  # JSON that its sender cut short, or Python's own notation
            said = _FIELD.sub(r"\1[binary]", said)
        elif (shorter := _replaced(blocks)) != blocks:
            lines = [block.get("text") if type(block) is dict else block for block in shorter]
            if all(type(line) is str for line in lines):
                said = "\n".join(map(str, lines))
            else:
                said = text(shorter if blocks is value else shorter[0]) or ""
    return _DATA_URL.sub(r"[\1]", said) if ";base64," in said else said


def _replaced(value: Any) -> Any:
    if isinstance(value, list):
        return [_replaced(item) for item in value]
    if not isinstance(value, dict):
        return value
    # A tool's own records may have a type such as "file", so only encoded data counts here.
    starts = (start for level in _levels(value) for start in _data(level, 200))
    if any(_BASE64.match(start) or _DATA_URL.match(start) for start in starts):
        if "type" in value or len(value) == 1:
            if note := binary_note(value):
                return note
        elif media_type := text(first(value, *_MEDIA_TYPES)):
            encoded = {name for name in _DATA if _BASE64.match(str(value.get(name)))}
            value = value | dict.fromkeys(encoded, f"[{media_type[:100]}]")
    return {name: _replaced(item) for name, item in value.items()}


def _levels(part: Json) -> list[Json]:
    """The part and the objects inside it. Providers nest the data up to two levels down."""
    inner = [part[name] for name in _HOLDERS if isinstance(part.get(name), dict)]
    return [part, *inner, *(one["source"] for one in inner if isinstance(one.get("source"), dict))]


def _data(level: Json, length: int) -> list[str]:
    return [level[name][:length] for name in _DATA if isinstance(level.get(name), str)]
