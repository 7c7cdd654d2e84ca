"""RelayRL: train a policy from a TOML file, and run it inside your program."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from relayrl_core.acting.collect import run_collector as run_collector
    from relayrl_core.acting.evaluation import evaluate as evaluate
    from relayrl_core.acting.loading import load_model as load_model
    from relayrl_core.acting.scoring import Evaluation as Evaluation
    from relayrl_core.agent.actor import Actor as Actor
    from relayrl_core.agent.agent import Agent as Agent
    from relayrl_core.agent.environments import Learned as Learned
    from relayrl_core.config.fields import (
        Schedule as Schedule,
        Secret as Secret,
        setting as setting,
        within as within,
    )
    from relayrl_core.config.imports import Import as Import
    from relayrl_core.config.secrets import hide_secrets as hide_secrets
    from relayrl_core.data.arrays import Columns as Columns
    from relayrl_core.data.batch import Batch as Batch
    from relayrl_core.data.figures import format_figure as format_figure
    from relayrl_core.data.files import atomic_path as atomic_path, sync_folder as sync_folder
    from relayrl_core.data.layout import Layout as Layout
    from relayrl_core.data.spaces import Spaces as Spaces
    from relayrl_core.data.steps import View as View
    from relayrl_core.data.table_columns import TableColumns as TableColumns
    from relayrl_core.data.trajectory import Trajectory as Trajectory
    from relayrl_core.data.values import read_result as read_result
    from relayrl_core.environments.copies import GymnasiumCopies as GymnasiumCopies, stack_view as stack_view
    from relayrl_core.environments.vector import GymnasiumVector as GymnasiumVector
    from relayrl_core.errors import (
        ConfigError as ConfigError,
        InputError as InputError,
        ModelError as ModelError,
        RelayError as RelayError,
    )
    from relayrl_core.link.inbox import Inbox as Inbox
    from relayrl_core.link.served import Question as Question, ServedModel as ServedModel
    from relayrl_core.link.wire import Message as Message
    from relayrl_core.model.action import Action as Action
    from relayrl_core.model.backend import Backend as Backend, Port as Port, Session as Session
    from relayrl_core.model.head import Head as Head
    from relayrl_core.model.metadata import Meaning as Meaning, Metadata as Metadata
    from relayrl_core.model.model import (
        SOLE_POLICY as SOLE_POLICY,
        LiveWeights as LiveWeights,
        Model as Model,
    )
    from relayrl_core.plugins.command import Command as Command
    from relayrl_core.plugins.environment import Environment as Environment, Outcome as Outcome, Task as Task
    from relayrl_core.plugins.formats import read_trajectories as read_trajectories
    from relayrl_core.plugins.hookspecs import hookimpl as hookimpl
    from relayrl_core.plugins.learner import Learner as Learner, State as State
    from relayrl_core.plugins.monitor import Monitor as Monitor
    from relayrl_core.plugins.offer import Context as Context, Offer as Offer
    from relayrl_core.plugins.sink import Format as Format, Sink as Sink
    from relayrl_core.plugins.transport import (
        Bytes as Bytes,
        Codec as Codec,
        Endpoint as Endpoint,
        Launcher as Launcher,
        ObservationCodec as ObservationCodec,
        Service as Service,
        Transport as Transport,
    )
    from relayrl_core.processes.machine import count_cores as count_cores, is_loopback as is_loopback
    from relayrl_core.serving.context import (
        Server as Server,
        ServerContext as ServerContext,
        Station as Station,
    )
    from relayrl_core.serving.served_agent import ServedAgent as ServedAgent
    from relayrl_core.training.report import Report as Report
    from relayrl_core.training.train import check as check, train as train

_MODULES = {
    "acting.collect": ("run_collector",),
    "acting.evaluation": ("evaluate",),
    "acting.loading": ("load_model",),
    "acting.scoring": ("Evaluation",),
    "agent.actor": ("Actor",),
    "agent.agent": ("Agent",),
    "agent.environments": ("Learned",),
    "config.fields": ("Schedule", "Secret", "setting", "within"),
    "config.imports": ("Import",),
    "config.secrets": ("hide_secrets",),
    "data.arrays": ("Columns",),
    "data.batch": ("Batch",),
    "data.figures": ("format_figure",),
    "data.files": ("atomic_path", "sync_folder"),
    "data.layout": ("Layout",),
    "data.spaces": ("Spaces",),
    "data.steps": ("View",),
    "data.table_columns": ("TableColumns",),
    "data.trajectory": ("Trajectory",),
    "data.values": ("read_result",),
    "environments.copies": ("GymnasiumCopies", "stack_view"),
    "environments.vector": ("GymnasiumVector",),
    "errors": ("ConfigError", "InputError", "ModelError", "RelayError"),
    "link.inbox": ("Inbox",),
    "link.served": ("Question", "ServedModel"),
    "link.wire": ("Message",),
    "model.action": ("Action",),
    "model.backend": ("Backend", "Port", "Session"),
    "model.head": ("Head",),
    "model.metadata": ("Meaning", "Metadata"),
    "model.model": ("SOLE_POLICY", "LiveWeights", "Model"),
    "plugins.command": ("Command",),
    "plugins.environment": ("Environment", "Outcome", "Task"),
    "plugins.formats": ("read_trajectories",),
    "plugins.hookspecs": ("hookimpl",),
    "plugins.learner": ("Learner", "State"),
    "plugins.monitor": ("Monitor",),
    "plugins.offer": ("Context", "Offer"),
    "plugins.sink": ("Format", "Sink"),
    "plugins.transport": (
        "Bytes",
        "Codec",
        "Endpoint",
        "Launcher",
        "ObservationCodec",
        "Service",
        "Transport",
    ),
    "processes.machine": ("count_cores", "is_loopback"),
    "serving.context": ("Server", "ServerContext", "Station"),
    "serving.served_agent": ("ServedAgent",),
    "training.report": ("Report",),
    "training.train": ("check", "train"),
}
__all__ = sorted(name for names in _MODULES.values() for name in names)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})


if not TYPE_CHECKING:  # A type checker would take any misspelt name for valid.

    def __getattr__(name: str) -> Any:
        """A program waits only for the parts that it uses."""
        for module, names in _MODULES.items():
            if name in names:
                globals()[name] = value = getattr(importlib.import_module(f"{__name__}.{module}"), name)
                return value
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
