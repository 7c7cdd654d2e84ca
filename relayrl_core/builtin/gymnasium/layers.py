"""Looks through an environment's wrappers for mistakes that show before any step."""

import inspect
from collections.abc import Iterator
from typing import Any

from relayrl_core import ConfigError, definition

_RESET = "reset(self, *, seed=None, options=None)"


def layers(env: Any) -> Iterator[Any]:
    """The environment and all that it wraps, outermost first."""
    seen = set()
    while env is not None and id(env) not in seen:
        seen.add(id(env))
        yield env
        env = getattr(env, "__dict__", {}).get("env")


def check_reset(env: Any) -> None:
    """Refuses a `reset` that cannot take the arguments that RelayRL or Gymnasium's wrappers will pass."""
    passed = ["seed"]
    for layer in layers(env):
        for name in passed:
            try:
                inspect.signature(layer.reset, follow_wrapped=False).bind_partial(**{name: None})
            except ValueError:  # Compiled code may have no signature.
                return
            except TypeError:
                text = f"{type(layer).__name__}.reset takes no {name}. Define it as {_RESET}."
                where = [place.strip().partition(": ")[0] for place in definition(layer.reset)]
                raise ConfigError(": ".join([*where, text])) from None
        if not str(getattr(layer.reset, "__module__", "")).startswith("gymnasium."):
            return  # A user's wrapper may pass any arguments on, so the inner layers cannot be judged.
        passed = ["seed", "options"]
