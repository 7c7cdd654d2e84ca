"""The examples that a source file tests itself on. Their answers come from the ONNX file."""

from typing import Any

import numpy as np
from gymnasium import spaces as gym

from relayrl_core import Array, Floats, Head, Model
from relayrl_format_source.program import Program

_TOLERANCE = 1e-4
_EXAMPLES, _LARGE_INPUT = 3, 1024
"""A policy with a larger input, such as an image, stores one example."""


def make_examples(model: Model, program: Program) -> Floats:
    """A row for each example: the program's `given`, its `results`, and how far each result may be off."""
    assert model.metadata.meaning is not None
    spaces, rng = model.metadata.meaning.spaces, np.random.default_rng(0)
    head, sizes = Head(spaces.actions, model.metadata.meaning.head), program.spans
    own_mask, rows = head.mask_paths(spaces.observations.leaves), []
    for _ in range(_EXAMPLES if sizes["input"].size <= _LARGE_INPUT else 1):
        parts = {
            path: np.ones(leaf.shape, leaf.dtype) if path in own_mask else _draw(leaf, rng)
            for path, leaf in spaces.observations.leaves.items()
        }
        mask = rng.random(head.logits) < 0.7 if sizes["mask"].size else np.ones(head.logits, bool)
        mask[[rng.integers(group.start, group.stop) for group in head.groups]] = True
        carry = rng.uniform(-0.5, 0.5, sizes["carry"].size).astype(np.float32)
        step, action = model.policy.act(
            spaces.observations.nest(parts), mask if sizes["mask"].size else None, None, carry[None]
        )
        output = action.output.ravel()
        next_carry = carry if step.memory is None else step.memory[0, : len(carry)]
        scale = _TOLERANCE * max(1, np.abs(output).max(), head.radius.max(initial=0))
        given = [*parts.values(), mask[: sizes["mask"].size], carry]
        results = [*step.actions.values(), next_carry, output]
        of_action = np.concatenate(_action_tolerances(head, output, mask, scale))
        of_carry = _TOLERANCE * np.maximum(np.abs(next_carry), 1)
        if model.metadata.meaning.history:  # The carry ends with the action.
            of_carry[-len(of_action) :] = of_action
        tolerances = [of_action, of_carry, np.full(len(output), scale)]
        rows.append(np.concatenate([np.ravel(part) for part in (*given, *results, *tolerances)]))
    return np.array(rows, np.float32)


def _draw(leaf: Any, rng: np.random.Generator) -> Array:
    """A value of a leaf's space. Bounds may be far wider than any real value, so it stays near zero if it can."""
    if (categories := leaf.categories()) is not None:
        values = categories[0] + rng.integers(categories[1])
    else:
        assert isinstance(leaf.space, gym.Box)
        low, high = (bound.astype(np.float64).ravel() for bound in (leaf.space.low, leaf.space.high))
        reach = 1 if leaf.dtype.kind == "f" else 255
        middle = np.clip(0, low, high)
        values = rng.uniform(np.maximum(low, middle - reach), np.minimum(high, middle + reach))
        values = values if leaf.dtype.kind == "f" else values.round()
    return np.asarray(values.astype(leaf.dtype).reshape(leaf.shape))


def _action_tolerances(head: Head, output: Array, mask: Array, tolerance: float) -> list[Array]:
    """A choice must be the same, unless its two best options are within `tolerance` of a tie."""
    choices = []
    for group in head.groups:
        scores = np.sort(output[group][mask[group]])
        is_tie = len(scores) > 1 and scores[-1] - scores[-2] <= 2 * tolerance
        choices.append(group.stop - group.start if is_tie else 0)
    tolerances = []
    for path, leaf in head.actions.leaves.items():
        if leaf.categories() is not None:
            tolerances.append(np.array(choices[head.spans[path]]))
        elif leaf.dtype.kind != "f":
            tolerances.append(np.full(leaf.size, 1 + tolerance))  # A half may be rounded either way.
        else:
            # The ONNX file rounds a float16 action to its 11 bits, and the source file does not.
            tolerances.append(np.full(leaf.size, tolerance * (10 if leaf.dtype == np.float16 else 1)))
    return tolerances
