"""The core's own tables."""

import re
from pathlib import Path
from typing import Any

import attrs

from relayrl_core.config.fields import setting, within


def check_device(_: Any, __: Any, device: str) -> None:
    if not re.fullmatch(r"cpu|auto|mps|cuda(:\d+)?", device):
        raise ValueError('it must be "cpu", "cuda", "cuda:N", "mps" or "auto"')


@attrs.frozen(kw_only=True)
class RunConfig:
    steps: int | None = setting(None, "Environment steps, summed over copies but not over agents.", within(1))
    seed: int = setting(0, "The same config and seed give the same weights on one machine.", within(0))
    out: Path | None = setting(None, "The run's folder. By default runs/NAME, after the config file.")
    device: str = setting("cpu", 'Where the learner runs: "cpu", "cuda" or "auto".', check_device)
    threads: int | None = setting(
        None, "CPU threads for learning. By default the algorithm chooses.", within(1, 1024)
    )
    checkpoint_steps: int = setting(50_000, "Steps between checkpoints.", within(1))
    keep: int = setting(0, "How many earlier checkpoints' models to keep, under earlier/.", within(0))
    start_from: Path | None = setting(None, "A run or bundle to take the first weights from.")


@attrs.frozen(kw_only=True)
class CopiesConfig:
    """The keys of `[env]` that are the same for every provider."""

    count: int = setting(1, "Copies of the environment, stepped together.", within(1, 1 << 20))
