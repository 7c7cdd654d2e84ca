"""A data set's episodes as trajectories."""

import logging
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import spaces as gym

from relayrl_core import Head, InputError, Spaces, Trajectory


def read_episodes(dataset: Any, path: Path) -> Iterator[Trajectory]:
    """Text in an observation, such as MiniGrid's mission, is left out: no network takes it."""
    space = dataset.observation_space
    parts = space.spaces if isinstance(space, gym.Dict) else {}
    if texts := [key for key, part in parts.items() if isinstance(part, gym.Text)]:
        space = gym.Dict([(key, part) for key, part in parts.items() if key not in texts])
    spaces = Spaces(space, dataset.action_space)
    # Without its spaces, a run needs the user's own, so a text that matters is never left out unasked.
    if varied := _varied_text(dataset, texts):
        logging.getLogger("relayrl").warning(
            "%s: the text observation.%s varies, and no network takes text. To learn without it, give "
            "[spaces], or an env.id with wrappers that leave it out.",
            path,
            varied,
        )
    head = Head(spaces.actions)
    for episode in dataset.iterate_episodes():
        if len(episode.rewards):
            try:
                yield _to_trajectory(episode, spaces, head, None if varied else spaces.text)
            except InputError as cause:
                raise InputError(f"episode {episode.id}: {cause}") from cause


def _varied_text(dataset: Any, keys: list[str]) -> str | None:
    seen: dict[str, set[str]] = {key: set() for key in keys}
    for episode in dataset.iterate_episodes() if keys else ():
        for key, texts in seen.items():
            texts.update(episode.observations[key])
            if len(texts) > 1:
                return key
    return None


def _to_trajectory(episode: Any, spaces: Spaces, head: Head, spaces_json: str | None) -> Trajectory:
    layout, steps = spaces.observations, len(episode.rewards)
    seen = layout.split(episode.observations)
    if (counts := {len(part) for part in seen.values()}) not in ({steps}, {steps + 1}):
        raise InputError(
            f"It has {steps} steps and {' or '.join(map(str, sorted(counts)))} observations. "
            "Store one before each step, and the final one if you have it."
        )
    has_final = (count := counts.pop()) > steps
    given = (episode.infos or {}).get("action_mask") if head.logits else None
    masks = None if given is None else _read_masks(given, head, count)
    return Trajectory(
        id=f"minari-{episode.id}-0",
        actor_id="minari",
        episode=int(episode.id),
        observations=layout.nest({name: part[:steps] for name, part in seen.items()}),
        actions=episode.actions,
        masks=None if masks is None else masks[:steps],
        rewards=np.asarray(episode.rewards, np.float32),
        versions=np.full(steps, -1, np.int64),
        terminated=bool(episode.terminations[-1]),
        truncated=bool(episode.truncations[-1] and not episode.terminations[-1]),
        final_observation=layout.nest({name: part[-1] for name, part in seen.items()}) if has_final else None,
        final_mask=masks[-1] if masks is not None and has_final else None,
        spaces_json=spaces_json,
    )


def _read_masks(given: Any, head: Head, count: int) -> Any:
    """A flat mask for each of `count` observations."""
    rows = _by_step(given, head.actions.space)
    if len(rows) != count:
        raise InputError(
            f'It has {count} observations, but infos["action_mask"] has {len(rows)} masks. '
            "Store one with each observation, that of the reset too."
        )
    try:
        if isinstance(given, np.ndarray) and given.dtype != object:
            return head.read_masks(given, count)
        return np.concatenate([head.read_masks(row, 1) for row in rows])
    except InputError as cause:
        raise InputError(f'infos["action_mask"]: {cause}') from cause


def _by_step(given: Any, space: Any) -> list[Any]:
    """Minari stores a mask in parts as a dict whose values each have all the steps. It numbers a tuple's keys."""
    if not isinstance(given, Mapping):
        return list(given) if np.iterable(given) else [given]
    children = getattr(space, "spaces", ())
    places = {key.removeprefix("_index_"): part for key, part in given.items()}
    is_tuple = not isinstance(children, Mapping) and places.keys() == set(map(str, range(len(places))))
    if is_tuple:
        given = {place: places[str(place)] for place in range(len(places))}
    inner = children if isinstance(children, Mapping) else dict(enumerate(children))
    parts = [_by_step(part, inner.get(key)) for key, part in given.items()]
    if len({len(part) for part in parts}) > 1:
        raise InputError(
            'The parts of infos["action_mask"] have different numbers of steps. Make them equal.'
        )
    return [row if is_tuple else dict(zip(given, row, strict=True)) for row in zip(*parts, strict=True)]
