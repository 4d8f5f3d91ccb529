"""What makes a string a partition key, and how many of them one call may produce."""

from __future__ import annotations

import re
from collections.abc import Iterable
from itertools import islice

from clearway.errors import DefinitionError, UnmappableKeyError
from clearway.limits import MAX_NAME_LENGTH, MAX_WINDOW_SIZE

_MAX_REPEATS = 100_000
_UNSTORABLE = re.compile("[\x00\ud800-\udfff]")


def quoted(value: object) -> str:
    """Show a value in a message: short, on one line, and safe to store."""
    return one_line(repr(value), 80)


def one_line(text: str, width: int) -> str:
    """Fit foreign text into a message that any database can store."""
    text = _UNSTORABLE.sub("?", " ".join(text.split()))
    return text if len(text) <= width else text[: width - 3] + "..."


def flaw(key: object) -> str | None:
    """Say why this cannot be a key, or return None if it can."""
    if not isinstance(key, str):
        return "is not a string"
    if not key:
        return "is empty"
    if len(key) > MAX_NAME_LENGTH:
        return f"is longer than {MAX_NAME_LENGTH} characters"
    if _UNSTORABLE.search(key):
        return "holds a NUL or a lone surrogate"
    return None


def declared_keys(keys: Iterable[str], argument: str) -> tuple[str, ...]:
    """Check the keys that a definition lists, and return them distinct and sorted."""
    if isinstance(keys, str | bytes) or not isinstance(keys, Iterable):
        raise DefinitionError(f"{argument} must be a list of keys, not {quoted(keys)}")
    listed = list(islice(keys, MAX_WINDOW_SIZE + 1))
    if len(listed) > MAX_WINDOW_SIZE:
        raise DefinitionError(f"{argument}: more than the limit of {MAX_WINDOW_SIZE:,} keys")
    if not listed:
        raise DefinitionError(f"{argument} must hold at least one key")
    for key in listed:
        if reason := flaw(key):
            raise DefinitionError(f"the key {quoted(key)} in {argument} {reason}")
    return tuple(sorted(set(listed)))


def checked(key: str, maker: object) -> str:
    """Return a key that `maker` produced, unless it cannot be stored."""
    if reason := flaw(key):
        raise UnmappableKeyError(f"{type(maker).__name__} made {quoted(key)}, which {reason}")
    # The plain text of a str subclass, such as an enum's member: drivers adapt by exact type.
    return key if type(key) is str else str.__str__(key)


def distinct(keys: Iterable[str], maker: object, cap: int) -> list[str]:
    """Collect between one and `cap` distinct keys from an iterable that may never end."""
    name = type(maker).__name__
    found: dict[str, None] = {}
    for count, key in enumerate(keys):
        found[checked(key, maker)] = None
        if len(found) > cap:
            raise UnmappableKeyError(f"{name} made more than max_downstream_keys={cap} keys")
        if count > cap + _MAX_REPEATS:
            raise UnmappableKeyError(f"{name} repeats its keys without end")
    if not found:
        raise UnmappableKeyError(f"{name} made no key")
    return list(found)
