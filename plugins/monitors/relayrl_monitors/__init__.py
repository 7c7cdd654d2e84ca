"""The monitors `log`, `tensorboard`, `prometheus`, `otlp` and `profile`."""

from relayrl_core import ConfigError, Context, Monitor, Offer, hookimpl
from relayrl_monitors.config import LogConfig, OtlpConfig, ProfileConfig, PrometheusConfig, TensorBoardConfig
from relayrl_monitors.log import Log
from relayrl_monitors.paced import Paced

__all__: list[str] = []


def _log(config: LogConfig, context: Context) -> Monitor:
    return Paced(Log(config), config.seconds)


def _tensorboard(config: TensorBoardConfig, context: Context) -> Monitor:
    from relayrl_monitors.tensorboard import TensorBoard

    return Paced(TensorBoard(config, context.folder), config.seconds)


def _prometheus(config: PrometheusConfig, context: Context) -> Monitor:
    from relayrl_monitors.prometheus import Prometheus

    return Prometheus(config)


def _otlp(config: OtlpConfig, context: Context) -> Monitor:
    try:
        from relayrl_monitors.otlp import Otlp

        return Otlp(config)
    except ModuleNotFoundError as cause:
        raise ConfigError(f'It needs {cause.name}. Run: pip install "relayrl-monitors[otlp]"') from cause


def _profile(config: ProfileConfig, context: Context) -> Monitor:
    from relayrl_monitors.profile import Profile

    return Profile(config, context.folder)


@hookimpl
def relayrl_monitors() -> list[Offer]:
    return [
        Offer(name="log", config=LogConfig, build=_log),
        Offer(name="tensorboard", config=TensorBoardConfig, build=_tensorboard),
        Offer(name="prometheus", config=PrometheusConfig, build=_prometheus),
        Offer(name="otlp", config=OtlpConfig, build=_otlp),
        Offer(name="profile", config=ProfileConfig, build=_profile),
    ]
