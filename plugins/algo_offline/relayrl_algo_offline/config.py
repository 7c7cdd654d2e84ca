"""The table `[algorithm]` for behaviour cloning and for IQL."""

import attrs

from relayrl_core import Schedule, setting, within
from relayrl_nets import NetworkConfig


@attrs.frozen(kw_only=True)
class BcConfig:
    learning_rate: Schedule = setting(Schedule(3e-3, 1e-4), "Adam's step size.", within(0))
    batch_size: int = setting(256, "Steps in a minibatch.", within(1, 1 << 20))
    held_out: float = setting(
        0.1, "The share of the episodes that is only for `held_out_loss`.", within(0, 0.5)
    )
    normalize_observations: bool = setting(
        True, "Standardise Box observations by the data; clip them to ±10."
    )
    network: NetworkConfig = setting(NetworkConfig(), "The policy. The default is PPO's.")


@attrs.frozen(kw_only=True)
class IqlConfig(BcConfig):
    learning_rate: Schedule = setting(Schedule(2e-3, 1e-4), "Adam's step size, for every network.", within(0))
    gamma: float = setting(0.99, "The discount.", within(0, 1))
    tau: float = setting(0.02, "How far the target critics move to the critics.", within(high=1, above=0))
    expectile: float = setting(
        0.8, "How far a state's value leans to its best actions in the data.", within(0.5, 0.999)
    )
    beta: float = setting(
        3.0, "How strongly better actions are preferred, per spread of the advantages.", within(0)
    )
    network: NetworkConfig = setting(
        NetworkConfig(hidden=(128, 128), activation="relu"),
        "The policy, the value network and each of two critics.",
    )
