"""Hindsight replay (Andrychowicz et al. 2017, arXiv:1707.01495): steps again, as if another goal had been wanted."""

import weakref
from collections.abc import Iterator

import attrs
import numpy as np

from relayrl_core import Batch, ConfigError, Context
from relayrl_nets.config import HindsightConfig
from relayrl_nets.replay.goal_methods import Goals
from relayrl_nets.replay.goal_rules import GoalRules

_MOST_STREAMS, _LONGEST_EPISODE = 4096, 2048


class Hindsight:
    """It holds an episode's pieces until that ends. Each new step is a trajectory of its own."""

    def __init__(self, config: HindsightConfig, context: Context, rng: np.random.Generator) -> None:
        if context.self_play:
            raise ConfigError(
                "algorithm.her cannot be used with [self_play]: it needs a goal environment with one agent. "
                "Remove [algorithm.her]."
            )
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
        self._rules = GoalRules(env, layout)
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
        following = {
            path: episode.following(c, episode.final_observations[path])[:steps]
            for path, c in episode.observations.items()
        }
        reached = {path: following[path] for path in self._goals}
        real = Goals(reached, {path: episode.observations[path][:steps] for path in self._goals.values()})
        later = Goals(reached, {path: following[path] for path in self._goals.values()})
        ended = episode.at_steps(episode.terminated)[:steps]
        if not self._rules.check(real, later, episode.rewards[:steps], ended):
            return

        rows = np.arange(steps).repeat(self._config.n_sampled_goal)
        first = {"future": rows, "final": np.full_like(rows, steps - 1), "episode": 0 * rows}
        chosen = self._rng.integers(first[self._config.goal_selection_strategy], steps)
        goals = Goals(real[rows].reached, {new: reached[path][chosen] for path, new in self._goals.items()})
        rewards, terminated, known = self._rules.outcomes(goals, real[rows], ended[rows])
        masks, next_masks = episode.masks, None
        if masks is not None and episode.final_masks is not None:
            next_masks = episode.following(masks, episode.final_masks)
            # A step that no longer ends needs a next action, and the mask of a real end may allow none.
            known &= terminated | next_masks[rows].any(axis=1)
        if not known.any():
            return
        rows, wanted, terminated = rows[known], goals[known].wanted, terminated[known]
        ends = np.zeros(len(rows), np.int64)
        yield attrs.evolve(
            episode,
            observations={path: column[rows] for path, column in episode.observations.items()} | wanted,
            masks=None if masks is None else masks[rows],
            actions={path: column[rows] for path, column in episode.actions.items()},
            rewards=rewards[known],
            versions=ends,
            lengths=ends + 1,
            terminated=terminated,
            truncated=~terminated,
            observed=ends == 0,
            final_observations={path: column[rows] for path, column in following.items()} | wanted,
            final_masks=None if next_masks is None else next_masks[rows],
            actor_ids=np.zeros((len(rows), 16), np.uint8),
            stream_ids=np.zeros((len(rows), 16), np.uint8),
            episodes=ends,
            first_steps=ends,
            samples=None,
            log_probs=None,
            model_ids=None,
            labels=None,
        )
