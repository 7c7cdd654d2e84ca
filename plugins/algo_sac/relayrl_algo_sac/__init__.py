"""The algorithm `sac`: soft actor-critic (Haarnoja et al. 2018, arXiv:1812.05905)."""

from relayrl_algo_sac.config import SacConfig
from relayrl_core import Context, Format, Learner, Offer, hookimpl

__all__: list[str] = []


def build(config: SacConfig, context: Context) -> Learner:
    from relayrl_algo_sac.learner import SacLearner

    return SacLearner(config, context)


def build_format(_: object, context: Context) -> Format:
    from relayrl_algo_sac.rust_format import RustCheckpoints

    return RustCheckpoints()


@hookimpl
def relayrl_algorithms() -> list[Offer]:
    return [Offer(name="sac", config=SacConfig, build=build)]


@hookimpl
def relayrl_formats() -> list[Offer]:
    return [Offer(name="rust-sac", config=None, build=build_format)]
