"""The core's own tables."""

import re
from pathlib import Path
from typing import Any, Literal

import attrs

from relayrl_core.config.fields import Schedule, setting, within
from relayrl_core.data.scores import INFO, LONGEST_KEY, MOST_KEYS, is_score
from relayrl_core.data.spaces import Spaces, read_space
from relayrl_core.data.table_columns import TableColumns


def _check_metrics(_: Any, __: Any, keys: tuple[str, ...]) -> None:
    if len(keys) > MOST_KEYS or not all(key and is_score(INFO + key) for key in keys):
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
    eval_steps: int | None = setting(
        None, "Steps between evaluations, whose best model is kept in best/.", within(1)
    )
    eval_episodes: int = setting(10, "Episodes in each of those evaluations.", within(1))
    start_from: Path | None = setting(None, "A run or bundle to take the first weights from.")
    value_limit: float = setting(
        1e13, "A client's trajectory with a larger value is stored, but not learned from.", within(above=0)
    )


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
class AgentConfig:
    model: Path | None = setting(
        None,
        "The model that actors start with. A learner starts from it; without one, it is watched for changes.",
    )
    learn: bool = setting(False, "Learn while running: on the training server, or else in a child process.")
    inference: Literal["local", "server", "overflow"] = setting("local", "Where actors run the model.")
    local_actors: int = setting(1, 'With "overflow", how many actors run it locally.', within(0))
    deadline_seconds: float = setting(
        5.0, "How long a request to the inference server may take.", within(above=0)
    )
    when_late: Literal["error", "local"] = setting("error", "What a request that misses its deadline does.")
    backend: str | None = setting(None, 'What runs models. By default "onnx", or "torch" for TorchScript.')
    model_mode: Literal["independent", "shared"] = setting(
        "independent", "Whether an update of one actor's model is for it alone, or for all on its device."
    )
    routers: int = setting(1, "Threads that carry trajectories to the sinks.", within(1, 256))
    watch_seconds: float = setting(
        10.0, "How often the config and the model are looked at. 0 is never.", within(0)
    )
    when_full: Literal["wait", "error", "drop"] = setting("wait", "What a call does when a buffer is full.")
    buffer_size: int = setting(1000, "Trajectories that may wait for the sinks, per actor.", within(1))
    queue_directory: Path | None = setting(
        None,
        "Where experience waits on disk. By default in the run's folder, or else in the user's state directory.",
    )
    queue_megabytes: float = setting(1024.0, "How much may wait there, for each agent.", within(above=0))
    send_seconds: float = setting(
        1.0, "How often unfinished episodes go to the learner and to disk.", within(above=0)
    )
    max_traj_length: int = setting(1000, "A longer episode goes out in pieces of this many steps.", within(1))


@attrs.frozen(kw_only=True)
class LinkConfig:
    """The keys of `[transport]` that are the same for every transport."""

    max_megabytes: int = setting(64, "The largest frame, before and after any compression.", within(1, 1024))
    connect_seconds: float = setting(
        30.0, "How long to wait for a first answer, and for a last.", within(above=0)
    )


@attrs.frozen(kw_only=True)
class CollectorsConfig:
    """The keys of `[collectors]` that are the same for every launcher."""

    count: int = setting(1, "Collectors, each with `env.count` copies of the environment.", within(1, 10_000))


@attrs.frozen(kw_only=True)
class ServerConfig:
    """Read by `relayrl serve inference`. Other servers' keys are in the same table."""

    max_batch: int = setting(256, "The most observations in one model call. 1 turns batching off.", within(1))


@attrs.frozen(kw_only=True)
class RewardsConfig:
    """For `Agent.decide`. It is read where rewards meet decisions: on the training server, or else in the agent."""

    window_seconds: float = setting(
        60.0, "How long a decision waits for its reward.", within(high=1e8, above=0)
    )
    default: float = setting(0.0, "What it has earned if none came.", within(-1e38, 1e38))


def _check_space(_: Any, __: Any, table: dict[str, Any] | None) -> None:
    if table is not None:
        read_space(table)


@attrs.frozen(kw_only=True)
class SpacesConfig:
    """The spaces, where there is no `env.id` to give them."""

    observation: dict[str, Any] | None = setting(
        None, 'Such as { type = "Box", low = 0, high = 1, shape = [5] }.', _check_space
    )
    action: dict[str, Any] | None = setting(None, 'Such as { type = "Discrete", n = 5 }.', _check_space)

    def __attrs_post_init__(self) -> None:
        if (self.observation is None) != (self.action is None):
            raise ValueError("give both observation and action")

    def build(self) -> Spaces | None:
        return None if self.action is None else Spaces(read_space(self.observation), read_space(self.action))


@attrs.frozen(kw_only=True)
class DataConfig:
    path: Path | None = setting(None, "Recorded episodes to learn from: whatever a format plugin reads.")
    columns: TableColumns | None = setting(
        None, "What the columns hold, if `path` or `algorithm.replay_from` is a table."
    )


@attrs.frozen(kw_only=True)
class SelfPlayConfig:
    pool: int = setting(10, "Earlier models to play against.", within(1, 1000))
    snapshot_steps: int = setting(20_000, "Steps between additions to them.", within(1))
    latest_share: float = setting(
        0.5, "The share of the games that is against the present model.", within(0, 1)
    )
