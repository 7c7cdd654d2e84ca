"""RelayRL: train a policy from a TOML file, and run it inside your program."""

from relayrl_core.acting.collect import run_collector
from relayrl_core.acting.evaluation import evaluate
from relayrl_core.acting.loading import load_model
from relayrl_core.acting.scoring import Evaluation
from relayrl_core.agent.actor import Actor
from relayrl_core.agent.agent import Agent
from relayrl_core.agent.environments import Learned
from relayrl_core.config.fields import Schedule, Secret, setting, within
from relayrl_core.config.imports import Import
from relayrl_core.data.arrays import Columns
from relayrl_core.data.batch import Batch
from relayrl_core.data.files import atomic_path, sync_folder
from relayrl_core.data.layout import Layout
from relayrl_core.data.spaces import Spaces
from relayrl_core.data.steps import View
from relayrl_core.data.trajectory import Trajectory
from relayrl_core.data.values import read_result
from relayrl_core.environments.copies import GymnasiumCopies, stack_view
from relayrl_core.environments.vector import GymnasiumVector
from relayrl_core.errors import ConfigError, InputError, ModelError, RelayError
from relayrl_core.link.inbox import Inbox
from relayrl_core.link.served import Question, ServedModel
from relayrl_core.link.wire import Message
from relayrl_core.model.action import Action
from relayrl_core.model.backend import Backend, Port, Session
from relayrl_core.model.head import Head
from relayrl_core.model.metadata import Meaning, Metadata
from relayrl_core.model.model import SOLE_POLICY, LiveWeights, Model
from relayrl_core.plugins.command import Command
from relayrl_core.plugins.environment import Environment, Outcome, Task
from relayrl_core.plugins.formats import read_trajectories
from relayrl_core.plugins.hookspecs import hookimpl
from relayrl_core.plugins.learner import Learner, State
from relayrl_core.plugins.monitor import Monitor
from relayrl_core.plugins.offer import Context, Offer
from relayrl_core.plugins.sink import Format, Sink
from relayrl_core.plugins.transport import (
    Bytes,
    Codec,
    Endpoint,
    Launcher,
    ObservationCodec,
    Service,
    Transport,
)
from relayrl_core.processes.machine import count_cores, is_loopback
from relayrl_core.serving.context import Server, ServerContext
from relayrl_core.serving.served_agent import ServedAgent
from relayrl_core.training.report import Report
from relayrl_core.training.train import check, train

Station = ServerContext  # Its name in release 0.1.0.

__all__ = [
    "SOLE_POLICY",
    "Action",
    "Actor",
    "Agent",
    "Backend",
    "Batch",
    "Bytes",
    "Codec",
    "Columns",
    "Command",
    "ConfigError",
    "Context",
    "Endpoint",
    "Environment",
    "Evaluation",
    "Format",
    "GymnasiumCopies",
    "GymnasiumVector",
    "Head",
    "Import",
    "Inbox",
    "InputError",
    "Launcher",
    "Layout",
    "Learned",
    "Learner",
    "LiveWeights",
    "Meaning",
    "Message",
    "Metadata",
    "Model",
    "ModelError",
    "Monitor",
    "ObservationCodec",
    "Offer",
    "Outcome",
    "Port",
    "Question",
    "RelayError",
    "Report",
    "Schedule",
    "Secret",
    "ServedAgent",
    "ServedModel",
    "Server",
    "ServerContext",
    "Service",
    "Session",
    "Sink",
    "Spaces",
    "State",
    "Station",
    "Task",
    "Trajectory",
    "Transport",
    "View",
    "atomic_path",
    "check",
    "count_cores",
    "evaluate",
    "hookimpl",
    "is_loopback",
    "load_model",
    "read_result",
    "read_trajectories",
    "run_collector",
    "setting",
    "stack_view",
    "sync_folder",
    "train",
    "within",
]
