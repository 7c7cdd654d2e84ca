"""Joins the pieces that wait for a learner into frames."""

import itertools
from collections.abc import Callable, Iterator
from typing import Any

import attrs

from relayrl_core import SOLE_AGENT, SOLE_POLICY, Experience, Message, Task
from relayrl_core.builtin.live.agent.episode import Piece, join_pieces
from relayrl_core.builtin.live.link.payloads import experience_message


class Resent(Experience):
    """Steps that the learner may have got before. It drops those that it has."""

    @classmethod
    def of(cls, experience: Experience) -> "Resent":
        return cls(**attrs.asdict(experience, recurse=False))


class Packer:
    def __init__(self, task: Task, most_steps: Callable[[], int]) -> None:
        self._most_steps = most_steps
        self.policies = dict.fromkeys(task.agents, SOLE_POLICY)
        """The name of the policy that plays each agent."""
        self._uncounted = 0
        """Steps of single actors that do not yet make up a step of the whole team."""

    def pack(self, waiting: Iterator[Piece | Experience]) -> tuple[Message, int]:
        """One message made of the first few waiting items, and the number of those items."""
        if isinstance(first := next(waiting), Experience):
            batches = dict(zip(self.policies.values(), first.batches.values(), strict=False))
            message = experience_message(attrs.evolve(first, batches=batches))
            if isinstance(first, Resent):
                message.fields["again"] = True
            return message, 1
        pieces, taken = self._take(
            itertools.takewhile(lambda item: isinstance(item, Piece), itertools.chain([first], waiting))
        )
        parts: dict[str, list[Piece]] = {}
        for piece in pieces:
            parts.setdefault(self.policies[piece.label.agent or SOLE_AGENT], []).append(piece)
        batches = {name: join_pieces(own) for name, own in parts.items()}
        returns = [piece.episode_return for piece in pieces if piece.episode_return is not None]
        lengths = [float(p.first_step + len(p)) for p in pieces if p.episode_return is not None]
        steps, self._uncounted = divmod(sum(map(len, pieces)) + self._uncounted, len(self.policies))
        return experience_message(
            Experience(batches, steps, returns, {"mean_length": lengths} if lengths else {})
        ), taken

    def _take(self, unsent: Iterator[Any]) -> tuple[list[Piece], int]:
        """The first pieces that can be joined, and their number. A piece that was put twice counts, but is left out."""
        pieces: list[Piece] = []
        steps, taken, most = 0, 0, self._most_steps()
        for piece in next(itertools.groupby(unsent, lambda piece: piece.form))[1]:
            if taken and steps + len(piece) > most:
                break
            taken += 1
            if not piece.packed:
                piece.packed = True
                pieces.append(piece)
                steps += len(piece)
        return pieces, taken
