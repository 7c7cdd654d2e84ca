"""What is recorded of who took a trajectory: its agent in an environment with several, and the user's tags."""

from collections.abc import Mapping
from typing import Any

import attrs
import numpy as np

from relayrl_core.data.arrays import Array, Integers
from relayrl_core.errors import InputError

MOST_TAGS, LONGEST_TEXT = 32, 256


@attrs.frozen
class Label:
    agent: str | None = None
    tags: tuple[tuple[str, str], ...] = ()


UNLABELLED = Label()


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


def label_column(label: Label, rows: int) -> Array:
    return np.full(rows, label, object)


def name_models(ids: Integers) -> Array:
    """Each as `Model.id` gives it. 0, for one that is unknown, is empty text."""
    if len(ids) and ids.min() == (first := int(ids.max())):
        return np.full(len(ids), f"{first:016x}" if first else "", "U16")
    return np.array([f"{each:016x}" if each else "" for each in ids.tolist()], "U16")
