"""Parts an observation into what the policy sees and what only the critics see."""

from collections.abc import Collection

from gymnasium import spaces as gym

from relayrl_core import ConfigError, Layout, Space

_KEY = "algorithm.network.privileged"


def keys_of(space: Space) -> list[str]:
    """The keys that `privileged` may name."""
    return list(space.spaces) if isinstance(space, gym.Dict) else []


def check_keys(privileged: Collection[str], known: Collection[str]) -> None:
    for key in privileged:
        if not known:
            raise ConfigError(
                f'{_KEY} names "{key}", but the observation is not a Dict, so it has no keys. '
                "Give the privileged values a key of their own in a Dict, or remove the setting."
            )
        if key not in known:
            raise ConfigError(
                f'{_KEY} names "{key}", which the observation lacks. Use some of its keys: {", ".join(known)}.'
            )


def policy_layout(layout: Layout, privileged: Collection[str]) -> Layout:
    """The layout without the `privileged` keys. Its leaves keep their paths."""
    if not privileged:
        return layout
    check_keys(privileged, keys_of(space := layout.space))
    assert isinstance(space, gym.Dict)
    if "action_mask" in privileged:
        raise ConfigError(
            f'{_KEY} names "action_mask", which the policy needs to choose. Leave that key out.'
        )
    if not (kept := [(key, part) for key, part in space.items() if key not in privileged]):
        raise ConfigError(
            f"{_KEY} names every key of the observation, so the policy would see nothing. Leave one out."
        )
    return Layout(gym.Dict(kept))
