"""Actions from the output of a model whose metadata does not say what the output means."""

import numpy as np

from relayrl_core import Array, Columns, Flags, Head, ModelError, any_outside


def gives_indices(head: Head, output: Array) -> bool:
    """Whether a row has the chosen option of each choice, and not a number for every option."""
    return output[0].size == len(head.choices) + head.parameters != head.logits + head.parameters


def decode(head: Head | None, output: Array, masks: Flags | None, rng: np.random.Generator | None) -> Columns:
    indices = head is not None and gives_indices(head, output)
    if rng is not None and (head is None or head.parameters or indices):
        raise ModelError(
            "This model gives no distribution to sample from. Act deterministically, or, if its "
            "output is logits, give the Agent a discrete action_space."
        )
    if head is None:
        if masks is not None and masks.size == output.size:
            output = np.where(masks.reshape(output.shape), output, output.dtype.type(0))
        return {"": output}
    values = output.reshape(len(output), -1).astype(np.float64)
    if not indices:
        return head.assemble(head.sample(np.maximum(values, -1e30), masks, rng), values[:, head.logits :])
    chosen, counts = values[:, : len(head.choices)], np.array(head.choices)
    if (chosen != np.rint(chosen)).any() or any_outside(chosen, np.zeros_like(counts), counts):
        raise ModelError(
            f"The model returned {chosen[0].tolist()}, which is no choice of {head.actions.space}, counted from 0. "
            "Use a model made for this action space."
        )
    places = chosen.astype(np.intp) + counts.cumsum() - counts
    if masks is not None and not np.take_along_axis(masks, places, 1).all():
        raise ModelError(
            "The model chose an action that the mask forbids, and gives only its choice, so no other can be "
            'taken. Export its logits, or give its graph an input "mask".'
        )
    return head.assemble(chosen, values[:, len(head.choices) :])
