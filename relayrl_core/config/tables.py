"""The kernel's own tables."""

import re
from pathlib import Path
from typing import Any

import attrs

from relayrl_core.config.fields import Schedule, setting, within
from relayrl_core.data.metrics import LONGEST_KEY, MOST_KEYS, is_episode_metric
from relayrl_core.data.table_columns import TableColumns
from relayrl_core.plugins.offer import Table


def _check_metrics(_: Any, __: Any, keys: tuple[str, ...]) -> None:
    if len(keys) > MOST_KEYS or not all(key and is_episode_metric(f"info.{key}") for key in keys):
        raise ValueError(
            f"it must be at most {MOST_KEYS} keys, each one line of 1 to {LONGEST_KEY} characters"
        )


def check_device(_: Any, __: Any, device: str) -> None:
    if not re.fullmatch(r"cpu|auto|mps|cuda(:\d+)?", device):
        raise ValueError('it must be "cpu", "cuda", "cuda:N", "mps" or "auto"')


@attrs.frozen(kw_only=True)
class RunConfig:
    steps: int | None = setting(None, "Environment steps, summed over copies but not over agents.", within(1))
    updates: int | None = setting(None, "With [data], the gradient steps, in place of `steps`.", within(1))
    seed: int = setting(0, "The same config and seed give the same weights on one machine.", within(0))
    out: Path | None = setting(None, "The run's folder. By default runs/NAME, after the config file.")
    device: str = setting("cpu", 'Where the learner runs: "cpu", "cuda" or "auto".', check_device)
    threads: int | None = setting(
        None, "CPU threads for learning. By default one a core, up to 8.", within(1, 1024)
    )
    checkpoint_steps: int = setting(50_000, "Steps between checkpoints.", within(1))
    checkpoint_seconds: float | None = setting(
        None,
        "The most seconds between checkpoints, if there are new steps. A live learner also saves by itself.",
        within(above=0),
    )
    keep: int = setting(0, "How many earlier checkpoints' models to keep, under earlier/.", within(0))
    keep_spread: bool = setting(
        False, "Spread the kept checkpoints over the whole run, further apart with age, and keep the first."
    )
    eval_steps: int | None = setting(
        None, "Steps between evaluations, whose best model is kept in best/.", within(1)
    )
    eval_episodes: int = setting(10, "Episodes in each of those evaluations.", within(1))
    start_from: Path | None = setting(None, "A run or bundle to take the first weights from.")
    value_limit: float = setting(
        1e13, "A client's trajectory with a larger value is stored, but not learned from.", within(above=0)
    )

    def context(self) -> dict[str, Any]:
        shared = {name: getattr(self, name) for name in ("seed", "device", "threads", "value_limit")}
        return shared | {"folder": self.out, "steps": self.updates or self.steps}


@attrs.frozen(kw_only=True)
class CopiesConfig:
    """The keys of `[env]` that are the same for every provider."""

    count: int = setting(1, "Copies of the environment, stepped together.", within(1, 1 << 20))
    workers: int = setting(0, "Processes that share the copies. 0 steps them in this one.", within(0, 1024))
    metrics: tuple[str, ...] = setting(
        (), "Keys of info, read at an episode's end and reported as info.KEY.", _check_metrics
    )
    schedules: dict[str, Schedule] = setting(
        attrs.Factory(dict), "Attributes of the training copies, each set by a schedule as the run goes on."
    )

    def context(self) -> dict[str, Any]:
        return {"copies": self.count}


@attrs.frozen(kw_only=True)
class LearningConfig:
    """The keys of `[algorithm]` that are the same for every algorithm."""

    clip_rewards: bool = setting(
        False, "Clip rewards to ±1 for learning. Scores and sinks keep the real ones."
    )


@attrs.frozen(kw_only=True)
class EvalConfig:
    """For `run.eval_steps` and `relayrl eval`."""

    deterministic: bool = setting(True, "Take the best action. If false, sample as training does.")
    max_episode_steps: int | None = setting(None, "Truncate an episode after this many steps.", within(1))
    stop_at: float | None = setting(None, "End the run once an evaluation's mean return reaches this.")
    env: dict[str, Any] = setting(
        attrs.Factory(dict), "The keys of [env] that differ. Its kwargs are merged."
    )


@attrs.frozen(kw_only=True)
class DataConfig:
    path: Path | None = setting(None, "Recorded episodes to learn from: whatever a format plugin reads.")
    columns: TableColumns | None = setting(
        None, "What the columns hold, if `path` or `algorithm.replay_from` is a table."
    )

    def context(self) -> dict[str, Any]:
        return {"data": self.path, "columns": self.columns}


@attrs.frozen(kw_only=True)
class BackendConfig:
    """The key of `[agent]` that a training run reads too."""

    backend: str | None = setting(None, 'What runs models. By default "onnx", or "torch" for TorchScript.')


KERNEL_TABLES = (
    Table("run", RunConfig),
    Table("env", CopiesConfig, chooses="environment", default="gymnasium"),
    Table("eval", EvalConfig),
    Table("algorithm", LearningConfig, chooses="algorithm"),
    Table("data", DataConfig),
    Table("agent", BackendConfig),
    Table("sinks", chooses="sink", many=True),
)
