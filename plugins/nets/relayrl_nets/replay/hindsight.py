"""Hindsight replay (Andrychowicz et al. 2017, arXiv:1707.01495): steps again, as if another goal had been wanted."""

import weakref
from collections.abc import Iterator
from typing import Any

import attrs
import numpy as np

from relayrl_core import Batch, ConfigError, Context, RelayError
from relayrl_nets.arrays import Array
from relayrl_nets.config import HindsightConfig

_MOST_STREAMS, _LONGEST_EPISODE = 4096, 2048


class Hindsight:
    """It holds an episode's pieces until that ends. Each new step is a trajectory of its own."""

    def __init__(self, config: HindsightConfig, context: Context, rng: np.random.Generator) -> None:
        self._config, self._rng, layout = config, rng, context.spaces.observations
        self._goals = {
            path: "desired_goal" + path.removeprefix("achieved_goal")
            for path in layout.leaves
            if path.partition(".")[0] == "achieved_goal"
        }
        if not self._goals or not all(
            wanted in layout.leaves and layout.leaves[wanted].shape == layout.leaves[reached].shape
            for reached, wanted in self._goals.items()
        ):
            raise ConfigError(
                "algorithm.her needs a Dict observation with achieved_goal and desired_goal of one shape, but the "
                f"environment has {layout.space}. Use a goal environment, or remove the table."
            )
        if context.open_env is None:
            raise ConfigError("algorithm.her needs the environment's compute_reward. Give env.id here too.")
        env = context.open_env()
        weakref.finalize(self, env.close)
        if not env.has_wrapper_attr("compute_reward"):
            raise ConfigError(
                "algorithm.her needs the environment's method compute_reward(achieved_goal, desired_goal, info). "
                "Add it, or remove the table."
            )
        self._compute_reward = env.get_wrapper_attr("compute_reward")
        self._takes_rows: bool | None = None
        self._open: dict[bytes, list[Batch]] = {}

    def relabel(self, batch: Batch) -> Iterator[Batch]:
        """For each episode that ends in the batch, its new steps."""
        count = len(batch.lengths)
        for piece in (
            [batch] if count == 1 else (batch.select(np.arange(count) == index) for index in range(count))
        ):
            held = self._open.pop(stream := piece.stream_ids.tobytes(), [])
            if held and (held[-1].episodes, held[-1].first_steps + len(held[-1])) != (
                piece.episodes,
                piece.first_steps,
            ):
                held = []
            held.append(piece)
            if (
                piece.terminated[0]
                or piece.truncated[0]
                or piece.first_steps + len(piece) - held[0].first_steps >= _LONGEST_EPISODE
            ):
                yield from self._relabel_episode(Batch.concatenate(held))
            else:
                self._open[stream] = held
        for stream in list(self._open)[:-_MOST_STREAMS]:
            del self._open[stream]

    def _relabel_episode(self, episode: Batch) -> Iterator[Batch]:
        # An application may end an episode without its final observation, and then that goal is unknown.
        if not (steps := len(episode) - (not episode.observed[-1])):
            return
        rows = np.arange(steps).repeat(self._config.n_sampled_goal)
        first = {"future": rows, "final": np.full_like(rows, steps - 1), "episode": 0 * rows}
        chosen = self._rng.integers(first[self._config.goal_selection_strategy], steps)
        reached = {
            path: episode.following(c, episode.final_observations[path])
            for path, c in episode.observations.items()
        }
        goals = {wanted: reached[path][chosen] for path, wanted in self._goals.items()}
        after = {path: column[rows] for path, column in reached.items()} | goals
        nested = episode.spaces.observations.nest(after)
        terminated, masks = episode.at_steps(episode.terminated)[rows], episode.masks
        ends = np.zeros(len(rows), np.int64)
        yield attrs.evolve(
            episode,
            observations={path: column[rows] for path, column in episode.observations.items()} | goals,
            masks=None if masks is None else masks[rows],
            actions={path: column[rows] for path, column in episode.actions.items()},
            rewards=self._rewards(nested["achieved_goal"], nested["desired_goal"], len(rows)),
            versions=ends,
            lengths=ends + 1,
            terminated=terminated,
            truncated=~terminated,
            observed=ends == 0,
            final_observations=after,
            final_masks=None
            if masks is None or episode.final_masks is None
            else episode.following(masks, episode.final_masks)[rows],
            actor_ids=np.zeros((len(rows), 16), np.uint8),
            stream_ids=np.zeros((len(rows), 16), np.uint8),
            episodes=ends,
            first_steps=ends,
            samples=None,
            log_probs=None,
            model_ids=None,
            labels=None,
        )

    def _rewards(self, reached: Any, wanted: Any, rows: int) -> Array:
        """Gymnasium asks for a method that takes many goals at once. One that does not gets them one by one."""

        def one(goals: Any, row: int) -> Any:
            return (
                {key: one(part, row) for key, part in goals.items()}
                if isinstance(goals, dict)
                else goals[row]
            )

        def together() -> Array:
            return np.asarray(
                self._compute_reward(reached, wanted, np.array([{}] * rows)), np.float32
            ).reshape(rows)

        try:
            if self._takes_rows:
                return together()
            each = [self._compute_reward(one(reached, row), one(wanted, row), {}) for row in range(rows)]
        except KeyError as cause:
            raise RelayError(
                f"compute_reward wants info[{cause}], but no info is stored. Use the goals alone."
            ) from cause
        rewards = np.array(each, np.float32).reshape(rows)
        if self._takes_rows is None and len(np.unique(rewards)) > 1:
            try:
                self._takes_rows = bool(np.allclose(together(), rewards))
            except (ValueError, TypeError, IndexError, AttributeError):
                self._takes_rows = False
        return rewards
