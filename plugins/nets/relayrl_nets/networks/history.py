"""The last observations and actions as inputs: from an actor's carry, from stored steps, and as ONNX nodes."""

from collections.abc import Callable, Mapping

import numpy as np

from relayrl_core import Columns, Head
from relayrl_nets.arrays import Floats, Integers
from relayrl_nets.graph import Graph
from relayrl_nets.networks.features import Features
from relayrl_nets.networks.memory import CARRY
from relayrl_nets.tensors.functions import Tensor, cat

_CLIP = 10.0  # For actions without bounds, which could otherwise feed their own growth.


class History:
    """Gives a network `length` earlier observations, and the action that the environment got after each.

    A *window* is a row of those observations and then the present one, flattened but not scaled, and then of the
    actions, with choices one-hot and parameters as `Head.encode` gives them. Both are oldest first. For the time
    before an episode began, it repeats the first observation and has zeros for actions.

    A *carry* is a 1 once the episode has begun, the earlier observations, and all actions but the last, as in a
    window. It ends with the last action as the environment got it, leaf by leaf. The graph puts its best action
    there, and an actor that takes another writes that over it.

    Nothing in either is scaled, so both stay right while the normaliser moves.

    The network gets each earlier observation as its difference from the present one, and all of the past divided by
    the root of `length`. Frames in a row are nearly equal, so a gradient step on the frames themselves would move
    the first layer `length` times as far as a learning rate is meant to, and PPO then diverges.
    """

    def __init__(self, length: int, features: Features, head: Head) -> None:
        self.length, self._features, self._head = length, features, head
        self.paths = list(features.spans())
        """The leaves of an observation that it keeps."""
        self._action_size = head.logits + head.parameters
        self._seen = (length + 1) * features.size
        """How many of a window's numbers are observations."""
        self._past = length * features.size
        self._gain = length**-0.5
        self.size = self._seen + length * self._action_size

        # `Head.encode` for an action that lies leaf by leaf is `(action[self._order] - self._shift) / self._unit`.
        leaves = head.actions.leaves.values()
        is_choice = np.concatenate([np.full(leaf.size, leaf.categories() is not None) for leaf in leaves])
        firsts = [categories[0] for leaf in leaves if (categories := leaf.categories()) is not None]
        self._order = np.argsort(~is_choice, kind="stable")
        self._shift = np.concatenate([*firsts, head.centre]).astype(np.float32)
        self._unit = np.array([1] * len(head.choices) + [radius or 1 for radius in head.radius], np.float32)
        # For each one-hot number, its choice and its option.
        self._choice = np.repeat(np.arange(len(head.choices)), head.choices)
        self._option = np.array([option for count in head.choices for option in range(count)], np.float32)

        self.carry_size = 1 + self.size - features.size - self._action_size + len(self._order)
        self._carried = slice(1, 1 + self._past)
        self._earlier_actions = slice(self._carried.stop, self.carry_size - len(self._order))
        self._last_action = slice(self._earlier_actions.stop, self.carry_size)

    def _spread(self, encoded: Floats) -> Floats:
        """From actions as `Head.encode` gives them to actions as in a window, along the last axis."""
        parameters = encoded[..., len(self._head.choices) :].clip(-_CLIP, _CLIP)
        if not self._head.choices:
            return parameters
        return np.concatenate([encoded[..., self._choice] == self._option, parameters], -1, dtype=np.float32)

    def from_carries(self, observations: Columns, carries: Floats) -> Floats:
        """The windows of actors that get these observations with these carries."""
        present, begun = self._features.flatten(observations), carries[:, :1]
        earlier = carries[:, self._carried] + np.tile((1 - begun) * present, self.length)
        last = self._spread((carries[:, self._last_action][:, self._order] - self._shift) / self._unit)
        return np.concatenate([earlier, present, carries[:, self._earlier_actions], begun * last], 1)

    def next_carries(self, windows: Floats) -> Floats:
        """Their last action is left at zero, for the actor to fill in."""
        carries = np.zeros((len(windows), self.carry_size), np.float32)
        carries[:, 0] = 1
        carries[:, self._carried] = windows[:, self._features.size : self._seen]
        carries[:, self._earlier_actions] = windows[:, self._seen + self._action_size :]
        return carries

    def from_steps(
        self,
        rows: Integers,
        previous: Callable[[Integers], Integers],
        observations: Callable[[Integers], Columns],
        actions: Floats,
    ) -> Floats:
        """The windows at `rows` of a table that has each observation once, beside its encoded action.

        `previous` gives the row of the step that led to each of some rows, or -1 where there is none.
        """
        chain = np.empty((len(rows), self.length + 1), np.int64)
        chain[:, -1] = rows
        for place in reversed(range(self.length)):
            before = previous(rows)
            chain[:, place] = rows = np.where(before < 0, rows, before)
        seen = self._features.flatten(observations(chain.ravel()))
        taken = self._spread(actions.take(chain[:, :-1], 0)) * (chain[:, :-1] != chain[:, 1:])[:, :, None]
        return np.concatenate([seen.reshape(len(rows), -1), taken.reshape(len(rows), -1)], 1)

    def scale(self, windows: Floats) -> Floats:
        """What the network takes."""
        seen = windows[:, : self._seen].reshape(len(windows), self.length + 1, self._features.size)
        scaled = self._features.scale(seen)
        changes = (scaled[:, :-1] - scaled[:, -1:]).reshape(len(windows), self._past)
        return np.concatenate([self._gain * changes, scaled[:, -1], self._gain * windows[:, self._seen :]], 1)

    def rescale(self, weights: Mapping[str, Tensor], windows: Tensor) -> Tensor:
        """As `scale`, on tensors."""
        seen = windows[:, : self._seen].reshape(-1, self.length + 1, self._features.size)
        scaled = self._features.rescale(weights, seen)
        changes = (scaled[:, :-1] - scaled[:, -1:]).reshape(-1, self._past)
        return cat([self._gain * changes, scaled[:, -1], self._gain * windows[:, self._seen :]], 1)

    def add_nodes(self, graph: Graph) -> tuple[str, str]:
        """Adds the inputs. Returns what the network takes, and the next carry without its last action."""
        node, size = graph.node, self._features.size
        present = self._features.add_flattening(graph)
        carry = graph.input(CARRY, np.float32, [self.carry_size])

        def part(span: slice) -> str:
            return graph.columns(carry, span, self.carry_size)

        begun = part(slice(0, 1))
        not_begun = node("Sub", graph.constant(1, np.float32), begun)
        earlier = node(
            "Add", part(self._carried), graph.join([node("Mul", not_begun, present)] * self.length)
        )
        seen = graph.join([earlier, present])
        actions = node("Mul", begun, self._add_spreading(graph, part(self._last_action)))
        kept = [node("Add", begun, not_begun), graph.columns(seen, slice(size, self._seen), self._seen)]
        if self.length > 1:
            actions, width = graph.join([part(self._earlier_actions), actions]), self.size - self._seen
            kept.append(graph.columns(actions, slice(self._action_size, width), width))
        return self._add_scaling(graph, seen, actions), graph.join(kept)

    def _add_scaling(self, graph: Graph, seen: str, actions: str) -> str:
        """As `scale`, for the two parts of a window."""
        frames, gain = self.length + 1, graph.constant(self._gain, np.float32)
        scaled = self._features.add_scaling(graph, graph.reshape(seen, [frames, self._features.size]))
        earlier, present = (
            graph.columns(scaled, span, frames)
            for span in (slice(0, self.length), slice(self.length, frames))
        )
        changes = graph.reshape(graph.node("Sub", earlier, present), [self._past])
        present = graph.reshape(present, [self._features.size])
        return graph.join([graph.node("Mul", changes, gain), present, graph.node("Mul", actions, gain)])

    def _add_spreading(self, graph: Graph, action: str) -> str:
        """From an action that lies leaf by leaf to one as in a window."""

        def gather(places: Integers) -> str:
            return graph.node("Gather", action, graph.constant(places, np.int64), axis=1)

        count, pieces = len(self._head.choices), []
        if count:
            values = graph.constant(self._shift[self._choice] + self._option, np.float32)
            pieces.append(
                graph.cast(graph.node("Equal", gather(self._order[self._choice]), values), np.float32)
            )
        if self._head.parameters:
            shift, unit = (graph.constant(each[count:], np.float32) for each in (self._shift, self._unit))
            encoded = graph.node("Div", graph.node("Sub", gather(self._order[count:]), shift), unit)
            pieces.append(graph.clip(encoded, -_CLIP, _CLIP))
        return graph.join(pieces)
