"""The table `[algorithm]` for the bandit."""

import attrs

from relayrl_core import setting, within


@attrs.frozen(kw_only=True)
class BanditNetworkConfig:
    hidden: tuple[int, ...] = setting((32, 32), "The width of each hidden layer.", within(1, 4096))
    candidates: str | None = setting(
        None, "The key of a Dict observation that has a row for each choice of a Discrete action."
    )


@attrs.frozen(kw_only=True)
class BanditConfig:
    exploration: float = setting(
        1.0,
        "How readily it tries options that it is unsure of. At 0, only `epsilon` explores.",
        within(0, 100),
    )
    epsilon: float = setting(0.01, "The share of decisions that is drawn uniformly.", within(0, 1))
    buffer_size: int = setting(100_000, "How many decisions the replay holds.", within(1000, 100_000_000))
    learning_rate: float = setting(3e-3, "Adam's step size, for the network.", within(0, 1))
    network: BanditNetworkConfig = setting(
        BanditNetworkConfig(), "The network that learns what the crossed features miss."
    )
