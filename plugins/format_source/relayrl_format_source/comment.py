"""The comment at the top of a source file, which lays out its input, its action and its mask."""

import re

import numpy as np
from gymnasium import spaces as gym

from relayrl_core import Array, Head, Layout, Model
from relayrl_format_source.program import Program

_UNSAFE = re.compile(r"[^A-Za-z0-9 _.,:;()\[\]+=-]")
_MOST_SHOWN = 8


def as_comment_text(name: str) -> str:
    """A name from the user, with nothing that could end a comment, a line or a script element.

    That rules out `*/`, a backslash, the `??` of a trigraph, `<` and every kind of line end. Each character that
    is not known to be harmless becomes its code point in braces.
    """
    return _UNSAFE.sub(lambda found: f"{{U+{ord(found[0]):04X}}}", name)


def describe(model: Model, program: Program) -> list[str]:
    assert model.metadata.meaning is not None
    spaces = model.metadata.meaning.spaces
    head = Head(spaces.actions, model.metadata.meaning.head)
    lines = [
        f"A policy that RelayRL wrote from the model {model.id}. It takes the model's best action.",
        "",
        "The input is the observation, unscaled. An array lies with its last axis changing fastest.",
        *_lay_out("input", spaces.observations),
        *_lay_out("action", spaces.actions),
    ]
    if program.spans["mask"].size:
        lines += ["", "The mask has a flag for each option, which is set if that option is allowed."]
        for path, leaf in spaces.actions.leaves.items():
            if leaf.categories() is not None and (groups := head.groups[head.spans[path]]):
                place = _place("mask", groups[0].start, groups[-1].stop)
                lines.append(f"  {place}  the options of {as_comment_text(spaces.actions.name(path))}")
    if spaces.observations.candidates:
        lines += ["For fewer candidates, fill the spare rows with zeros and clear their flags."]
    if size := program.spans["carry"].size:
        lines += ["", f"The carry is {size} numbers, which acting updates in place. Zeros start an episode."]
    if model.metadata.meaning.history:
        lines += ["It ends with the action. If you apply another action than that, write yours there."]
    return lines


def _place(array: str, start: int, stop: int) -> str:
    return f"{array}[{start}]" if stop - start == 1 else f"{array}[{start} to {stop - 1}]"


def _lay_out(array: str, layout: Layout) -> list[str]:
    lines, start = [], 0
    for path, leaf in layout.leaves.items():
        if not leaf.size:
            continue
        if (categories := leaf.categories()) is not None:
            low, high = categories[0], categories[0] + categories[1] - 1
        else:
            assert isinstance(leaf.space, gym.Box)
            low, high = leaf.space.low, leaf.space.high
        kind = type(leaf.space).__name__ + (f" of shape {list(leaf.shape)}" if leaf.shape else "")
        numbers = "numbers" if leaf.dtype.kind == "f" else "whole numbers"
        lines.append(
            f"  {_place(array, start, start + leaf.size)}  {as_comment_text(layout.name(path))}: "
            f"{as_comment_text(kind)}, {numbers} from {_bounds(low)} to {_bounds(high)}"
        )
        start += leaf.size
    return lines


def _bounds(bounds: Array) -> str:
    values = [f"{value:.7g}" for value in np.ravel(bounds)[: _MOST_SHOWN + 1].astype(np.float64)]
    if len(np.unique(bounds)) == 1:
        return values[0]
    return f"[{', '.join(values[:_MOST_SHOWN])}{', ...' * (len(values) > _MOST_SHOWN)}]"
