"""The public names of `relayrl_nets`, which imports this module when one of them is first used."""

from relayrl_nets.config import NetworkConfig, ReplayConfig
from relayrl_nets.defaults import TunedReplayConfig, falling_rate, fill_in, settings_of, usual_correlation
from relayrl_nets.engines.minibatch import FixedColumns, Minibatch, Steps
from relayrl_nets.engines.step import GradientStep
from relayrl_nets.export.exporter import Exporter
from relayrl_nets.export.outputs import finish_policy
from relayrl_nets.graph import Graph
from relayrl_nets.networks.candidates import CandidateRows
from relayrl_nets.networks.distributions import (
    bootstrap,
    huber,
    log_prob_and_entropy,
    masked,
    quantile_loss,
    squashed_gaussian,
)
from relayrl_nets.networks.encoder import Encoder
from relayrl_nets.networks.features import Features
from relayrl_nets.networks.mlp import Mlp
from relayrl_nets.networks.moments import RunningMoments
from relayrl_nets.networks.network import Network, Targets, Vector
from relayrl_nets.networks.operations import add_activation
from relayrl_nets.off_policy import OffPolicy
from relayrl_nets.parts import Parts
from relayrl_nets.replay.ram import available_bytes
from relayrl_nets.replay.recordings import read_batches
from relayrl_nets.replay.replay import Replay, Transitions
from relayrl_nets.replay.rewards import RewardScaler, discounted_sums
from relayrl_nets.saved import check_setting
from relayrl_nets.tensors.functions import Tensor, cat, softplus, stack, where
from relayrl_nets.weights.adam import Adam
from relayrl_nets.weights.compute import Compute
from relayrl_nets.weights.devices import find_device
from relayrl_nets.weights.parameters import Parameters
from relayrl_nets.weights.running import stop_above

__all__ = [
    "Adam",
    "CandidateRows",
    "Compute",
    "Encoder",
    "Exporter",
    "Features",
    "FixedColumns",
    "GradientStep",
    "Graph",
    "Minibatch",
    "Mlp",
    "Network",
    "NetworkConfig",
    "OffPolicy",
    "Parameters",
    "Parts",
    "Replay",
    "ReplayConfig",
    "RewardScaler",
    "RunningMoments",
    "Steps",
    "Targets",
    "Tensor",
    "Transitions",
    "TunedReplayConfig",
    "Vector",
    "add_activation",
    "available_bytes",
    "bootstrap",
    "cat",
    "check_setting",
    "discounted_sums",
    "falling_rate",
    "fill_in",
    "find_device",
    "finish_policy",
    "huber",
    "log_prob_and_entropy",
    "masked",
    "quantile_loss",
    "read_batches",
    "settings_of",
    "softplus",
    "squashed_gaussian",
    "stack",
    "stop_above",
    "usual_correlation",
    "where",
]
