"""How a plugin describes a part that it can build."""

import math
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import attrs

from relayrl_core.errors import ConfigError

if TYPE_CHECKING:  # They bring NumPy and Gymnasium, which `relayrl --help` does without.
    from relayrl_core.data.spaces import Spaces
    from relayrl_core.data.table_columns import TableColumns
    from relayrl_core.plugins.environment import Task


@attrs.frozen(kw_only=True)
class Context:
    """What a part may need to know of the run."""

    seed: int = 0
    device: str = "cpu"
    """"cpu", "cuda", "cuda:N", "mps" or "auto"."""
    threads: int | None = None
    """None leaves the choice to the part."""
    folder: Path | None = None
    """The run's folder, if there is one. It may not exist yet."""
    copies: int = 1
    """How many copies of the environment are stepped together."""
    task: "Task | None" = None
    """Given to algorithms."""
    make_env: Callable[[], Any] | None = None
    """Makes one copy in place of `env.id`, when the user gave a function."""
    frame_limit: int = 64 << 20
    """The most bytes in a frame of the link."""
    connect_seconds: float = 30.0
    """How long to wait for a broker or server that has never answered."""
    training_copies: int | None = None
    """How many copies training steps together, if not `copies`. It decides between single and vector forms."""
    open_env: Callable[[], Any] | None = None
    """For an algorithm that needs the environment's own methods: makes one copy, which the algorithm must close."""
    value_limit: float = math.inf
    """The largest size of a reward or an observation. A learner that restores a replay drops steps beyond it."""
    steps: int | None = None
    """`run.steps` or `run.updates`. Without either, a learner's progress stays at 0."""
    data: Path | None = None
    """`data.path`."""
    columns: "TableColumns | None" = None
    """`[data.columns]`."""
    self_play: bool = False

    @property
    def spaces(self) -> "Spaces":
        """The spaces of a task with one agent, or in self-play those that all seats share."""
        if self.self_play and self.task is not None and len(shared := set(self.task.agents.values())) == 1:
            return shared.pop()
        if self.task is None or len(self.task.agents) != 1:
            raise ConfigError(
                "algorithm.name is an algorithm for one agent, but the environment has several. "
                'Choose one for several, such as "ippo" or "mappo".'
            )
        return next(iter(self.task.agents.values()))


@attrs.frozen
class _NoKeys:
    pass


def _or_no_keys(config: type | None) -> type:
    return config or _NoKeys


@attrs.frozen
class Offer:
    name: str
    """The name by which a config chooses the offer."""
    config: type = attrs.field(converter=_or_no_keys)
    """An attrs class for the other keys of the offer's table. Give None if there are none."""
    build: Callable[[Any, Context], Any]
    """Makes the part. Heavy imports belong here, since every plugin is loaded at start-up."""


@attrs.frozen
class Table:
    """Declares a table of the config. If several plugins declare one, each gets the keys that its class has."""

    name: str
    keys: type | None = None
    """An attrs class, read as `config[keys]`. Its method `context()`, if any, returns fields of the `Context`."""
    chooses: str | None = None
    """A kind of offer, such as "transport". The key `name` chooses the offer, which gets the remaining keys."""
    default: str | None = None
    """The offer that is chosen without a `name`."""
    many: bool = False
    """Whether the table is written `[[name]]`, once for each offer."""
    optional: bool = False
    """Whether giving the table switches something on, so that a config has its keys only if the user gave it."""
    shared_with: str | None = None
    """A kind of offer, each of which reads its own keys from this table. Their keys are not stored with a run."""

    def __attrs_post_init__(self) -> None:
        fields = attrs.fields(self.keys) if self.keys else ()
        if not self.optional and any(field.default is attrs.NOTHING for field in fields):
            raise TypeError(f"[{self.name}] has a key without a default. Give it one, or set optional=True")
