"""YAML that holds only JSON's values, and reads as the person who edited it meant."""

import re
from typing import Any

import yaml

_TAG = "tag:yaml.org,2002:"
_WIDTH = 100


class _Loader(yaml.SafeLoader):
    """YAML 1.1 would read `no` as false, `0123` as 83, `9:30` as 570 and `2026-01-31` as a date."""

    def construct_object(self, node: yaml.Node, deep: bool = False) -> Any:
        pattern = _PLAIN.get(node.tag.removeprefix(_TAG))
        if pattern and isinstance(node, yaml.ScalarNode) and not pattern.fullmatch(node.value):
            return node.value
        return super().construct_object(node, deep)

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> Any:
        seen = set()
        for key in (key for key, _ in node.value if isinstance(key, yaml.ScalarNode)):
            if key.value in seen:  # YAML would keep the last, and lose the first in silence.
                raise yaml.MarkedYAMLError(
                    None, None, f"{key.value} is there twice", key.start_mark
                )
            seen.add(key.value)
        return {str(key): it for key, it in super().construct_mapping(node, deep).items()}


_PLAIN = {
    "bool": re.compile("true|false", re.IGNORECASE),
    "int": re.compile("-?(0|[1-9][0-9]*)"),
    "float": re.compile("[^:_]*"),
    "timestamp": re.compile("(?!)"),
}


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True

    def represent_text(self, text: str) -> yaml.ScalarNode:
        """Double quotes spell out the characters that a reader could not see."""
        style = '"' if not text.replace("\n", "").isprintable() else "|" if "\n" in text else None
        return self.represent_scalar(f"{_TAG}str", text, style)


_Dumper.add_representer(str, _Dumper.represent_text)


def read_yaml(data: bytes) -> Any:
    """Raises ValueError, with the line at fault."""
    try:
        return yaml.load(data, _Loader)
    except yaml.MarkedYAMLError as error:
        line = f"Line {error.problem_mark.line + 1}: " if error.problem_mark else ""
        raise ValueError(f"{line}{error.problem}") from None
    except yaml.YAMLError:
        raise ValueError("It is not text in UTF-8") from None
    except RecursionError:
        raise ValueError("It is nested too deeply") from None


def write_yaml(value: Any) -> str:
    text = yaml.dump(value, Dumper=_Dumper, allow_unicode=True, sort_keys=False, width=_WIDTH)
    # PyYAML leaves some unseen characters as they are. All of them are in double quotes.
    text = "".join(it if it.isprintable() or it == "\n" else f"\\U{ord(it):08X}" for it in text)
    # A text that ends in blank lines ends the document, but more keys may be written after it.
    return text.removesuffix("...\n") if text.endswith("\n...\n") else text
