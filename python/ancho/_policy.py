"""From keywords to the keys of a policy file."""

from __future__ import annotations

import datetime
import math
import os
from collections.abc import Iterable, Mapping
from typing import Any, TypeAlias

from ._errors import PolicyError

Value: TypeAlias = (
    "str | float | bool | os.PathLike[str] | datetime.timedelta | Iterable[Value] | Mapping[Any, Value] | None"
)

# The keys that a mapping can be given for, in place of a list of NAME=VALUE.
PAIRS = {"env", "map", "grant"}


def keys_of(keywords: Mapping[Any, Value]) -> dict[str, Any]:
    keys = {}
    for keyword, value in keywords.items():
        # `continue` is Python's, so it is written `continue_`.
        key = str(keyword).rstrip("_").replace("_", "-")
        if key in PAIRS and isinstance(value, Mapping):
            pairs = [(plain(key, name), plain(key, text)) for name, text in value.items()]
            keys[key] = [name if text is None else f"{name}={text}" for name, text in pairs]
        else:
            keys[key] = plain(str(keyword), value)
    return keys


def plain(keyword: str, value: Value) -> Any:
    """`value` in the types of JSON."""
    if isinstance(value, datetime.timedelta):
        return value.total_seconds()
    if isinstance(value, (str, bytes, os.PathLike)):
        try:
            return os.fsencode(value).decode()
        except UnicodeError:
            raise PolicyError(f"{value!r} is not UTF-8", "rename it, or grant its directory", keyword) from None
    if value is None or isinstance(value, int) or (isinstance(value, float) and math.isfinite(value)):
        return value
    if isinstance(value, Mapping):
        return keys_of(value)
    if isinstance(value, Iterable):
        return [plain(keyword, item) for item in value]
    raise PolicyError(f"a policy cannot hold {value!r}", "write a string, a number, a path or a list", keyword)


def descriptors_of(keys: Mapping[str, Any]) -> list[int]:
    """The descriptors that the policy passes on, which ancho must inherit."""
    kept = keys.get("keep-fd")
    numbers = [number for number in (kept if isinstance(kept, list) else [kept]) if isinstance(number, int)]
    for number in numbers:
        try:
            os.fstat(number)
        except (OSError, OverflowError):
            raise PolicyError(f"descriptor {number} is not open", None, "keep_fd") from None
    return numbers
