"""Checks the text that users attach to their steps: tags, and the keys of decisions."""

from collections.abc import Mapping
from typing import Any

from relayrl_core import InputError

MOST_TAGS, LONGEST_TEXT = 32, 256


def read_tags(tags: Any) -> tuple[tuple[str, str], ...]:
    if tags is None:
        return ()
    if not isinstance(tags, Mapping) or len(tags) > MOST_TAGS:
        raise InputError(f"tags is {tags!r:.60}, but it must be a dict of at most {MOST_TAGS} texts by name.")
    for name, value in tags.items():
        if not all(isinstance(text, str) and len(text) <= LONGEST_TEXT for text in (name, value)):
            raise InputError(
                f"tags has {name!r:.60}: {value!r:.60}, but both must be text of at most {LONGEST_TEXT} characters."
            )
    return tuple(tags.items())


def check_key(key: Any) -> None:
    if not isinstance(key, str) or not 0 < len(key) <= LONGEST_TEXT:
        raise InputError(f"key is {key!r:.60}, but it must be text of 1 to {LONGEST_TEXT} characters.")
