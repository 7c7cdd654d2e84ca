"""What the inputs and outputs of another tool's graph stand for, going by the names that exporters give them."""

import re
from collections.abc import Sequence

import attrs

from relayrl_core import Layout, ModelError, Port, Session
from relayrl_core.builtin.foreign.recurrent import CARRY, NEXT_CARRY

_MASKS = ("mask", "action_masks", "action_mask")
_ACTION = re.compile(
    r"(?i)(deterministic_)?(actions?|act)|output(_?0)?|out|(action_)?logits|q_?values?|policy"
)
_NO_ACTION = re.compile(
    r"(?i)(state_|v_?)?values?(_estimates?|_preds?)?|vf?(_preds?)?|critic|(action_)?log_?(probs?|p|std)|std|entropy"
    r"|state_outs?|version(_number)?|memory_size|recurrent_out|is_continuous_control|.*_output_shape"
)
_ML_AGENTS = ("discrete_actions", "continuous_actions")


@attrs.frozen
class Roles:
    observations: list[Port]
    mask: Port | None
    unused: list[Port]
    """Inputs that the graph requires but does not use. They are fed zeros."""
    actions: list[Port]
    """One output, or two for a hybrid action: the discrete choices, and the continuous parameters."""
    guessed: bool
    """Whether several outputs could be the action, so that the first of them was taken."""


def find_roles(session: Session) -> Roles:
    mask = next((port for name in _MASKS for port in session.inputs if port.name == name), None)
    required = [port for port in session.inputs if not port.optional and port is not mask]
    # Godot RL's exports take a number that they only hand back.
    unused = [p for p in required if p.name == "state_ins" and len(p.shape or ()) < 2 and len(required) > 1]
    carried = (
        (CARRY, NEXT_CARRY)
        if {CARRY, NEXT_CARRY} <= {port.name for port in (*session.inputs, *session.outputs)}
        else ()
    )
    observations = [port for port in required if port not in unused and port.name not in carried]
    if not observations or not session.outputs:
        raise ModelError("the graph must have an input for the observation, and an output. Export a policy.")
    return Roles(
        observations, mask, unused, *_find_actions([p for p in session.outputs if p.name not in carried])
    )


def _find_actions(outputs: Sequence[Port]) -> tuple[list[Port], bool]:
    named = {port.name: port for port in outputs}
    if parts := [
        port for name in _ML_AGENTS if (port := named.get(f"deterministic_{name}", named.get(name)))
    ]:
        return parts, False
    if len(outputs) == 1 or _ACTION.fullmatch(outputs[0].name):
        return [outputs[0]], False
    possible = [port for port in outputs if not _NO_ACTION.fullmatch(port.name)]
    likely = [port for port in possible if _ACTION.fullmatch(port.name)] or possible
    if not likely:
        raise ModelError(f'none of its outputs ({", ".join(named)}) is an action. Export one named "action".')
    return [likely[0]], len(likely) > 1


def match_inputs(ports: Sequence[Port], observed: Layout | None) -> dict[str, Port]:
    """The graph's input for each leaf of the observation, by path.

    Inputs are matched by name, or to a Tuple by order. If neither works, each input's own name is its path.
    """
    own = {"": ports[0]} if len(ports) == 1 else {port.name: port for port in ports}
    if observed is None or len(observed.leaves) != len(ports):
        return own
    if len(ports) == 1:
        return dict.fromkeys(observed.leaves, ports[0])
    named = {
        path: next(
            (p for p in ports if re.fullmatch(rf"((input|obs|observations?)[._])?{re.escape(path)}", p.name)),
            None,
        )
        for path in observed.leaves
    }
    if (
        len(matched := {path: port for path, port in named.items() if port})
        == len(set(matched.values()))
        == len(ports)
    ):
        return matched
    in_order = all(isinstance(key, int) for leaf in observed.leaves.values() for key in leaf.keys)
    return dict(zip(observed.leaves, ports, strict=True)) if in_order else own
