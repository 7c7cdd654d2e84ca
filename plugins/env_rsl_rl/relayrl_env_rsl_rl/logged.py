"""Turns the terms in a simulator's `extras["log"]` into metrics."""

import collections
import logging
import math
from collections.abc import Mapping
from typing import Any

import torch

from relayrl_core import is_episode_metric

_STEPS_KEPT = 100  # A report averages no more than this.
_MOST_TERMS = 100
_log = logging.getLogger("relayrl")


class LoggedTerms:
    """Keeps each step's mean of each term on the simulator's device, since every read from a GPU is a wait."""

    def __init__(self) -> None:
        self._means: dict[str, collections.deque[torch.Tensor]] = {}
        self._left_out: set[str] = set()

    def add(self, terms: Mapping[str, Any]) -> None:
        for key, value in terms.items():
            name = f"info.{str(key).removeprefix('/')}"
            if name not in self._means and (len(self._means) >= _MOST_TERMS or not is_episode_metric(name)):
                self._leave_out(
                    name, f"there may be {_MOST_TERMS} terms, with names of 100 printable characters"
                )
                continue
            try:
                # The mean is a new tensor, so the simulator may reuse its own.
                mean = torch.as_tensor(value).detach().float().mean()
            except (TypeError, ValueError, RuntimeError):
                self._leave_out(name, "it is neither a number nor a tensor")
            else:
                self._means.setdefault(name, collections.deque(maxlen=_STEPS_KEPT)).append(mean)

    def _leave_out(self, name: str, reason: str) -> None:
        if name not in self._left_out and len(self._left_out) < _MOST_TERMS:
            self._left_out.add(name)
            _log.warning("The simulator's logged term %.120r is not reported: %s.", name, reason)

    def take(self) -> dict[str, list[float]]:
        """Each term's means since the last call. A mean over no copies is NaN, and is left out."""
        metrics = {}
        for name, means in self._means.items():
            if finite := list(filter(math.isfinite, map(float, means))):
                metrics[name] = finite
            means.clear()
        return metrics
