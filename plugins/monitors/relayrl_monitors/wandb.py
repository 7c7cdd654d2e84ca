"""Metrics and settings, for Weights & Biases."""

from collections.abc import Mapping
from pathlib import Path

import wandb

from relayrl_monitors.config import WandbConfig
from relayrl_monitors.settings import read_settings


class Wandb:
    def __init__(self, config: WandbConfig, folder: Path | None) -> None:
        self._run = wandb.init(
            project=config.project,
            entity=config.entity,
            group=config.group,
            name=folder.name if folder else None,
            dir=folder,
            mode=config.mode,
            config=read_settings(folder),
            reinit="create_new",
            # By default W&B would also record the command line, which may hold a secret, and all that is printed.
            settings=wandb.Settings(console="off", quiet=True, x_disable_meta=True, x_disable_stats=True),
        )

    def record(self, source: str, step: int, values: Mapping[str, float]) -> None:
        self._run.log(dict(values), step=step)

    def close(self) -> None:
        self._run.finish()
