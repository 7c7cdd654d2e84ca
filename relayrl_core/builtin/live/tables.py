"""The config's tables for the live part."""

from pathlib import Path
from typing import Any, Literal

import attrs

from relayrl_core import setting, within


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

    @property
    def uses_local_model(self) -> bool:
        """False if the default model only ever runs on the inference server."""
        return self.inference != "server" or self.when_late == "local"


@attrs.frozen(kw_only=True)
class LinkConfig:
    """The keys of `[transport]` that are the same for every transport."""

    max_megabytes: int = setting(64, "The largest frame, before and after any compression.", within(1, 1024))
    connect_seconds: float = setting(
        30.0, "How long to wait for a first answer, and for a last.", within(above=0)
    )

    def context(self) -> dict[str, Any]:
        return {"frame_limit": self.max_megabytes << 20, "connect_seconds": self.connect_seconds}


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
    """For `Agent.decide`. The training server reads this table, or the agent if there is no server."""

    window_seconds: float = setting(
        60.0, "How long a decision waits for its reward.", within(high=1e8, above=0)
    )
    default: float = setting(0.0, "What it has earned if none came.", within(-1e38, 1e38))


@attrs.frozen(kw_only=True)
class MemoryConfig:
    capacity: int = setting(
        100_000, "The most trajectories to hold. Past it, the oldest are dropped.", within(1)
    )
    megabytes: float = setting(1024.0, "Likewise, the most that their arrays may take.", within(above=0))
