"""The sinks `csv` and `arrow`, and the format `trajectories`, which reads what they write."""

from pathlib import Path
from typing import Any

import attrs

from relayrl_core import ConfigError, Context, Format, Offer, Sink, hookimpl, setting, within

__all__: list[str] = []


def _keep(what: str) -> Any:
    return setting(
        None, f"The sink's oldest files are deleted, to keep them within this {what}.", within(above=0)
    )


@attrs.frozen(kw_only=True)
class CsvConfig:
    directory: Path = setting(help="The folder for the files, one per trajectory. It is created if missing.")
    keep_gigabytes: float | None = _keep("size")
    keep_days: float | None = _keep("age")


@attrs.frozen(kw_only=True)
class ArrowConfig:
    directory: Path = setting(help="The folder for the files. It is created if missing.")
    trajectories_per_file: int = setting(
        1000, "The most trajectories in a file. 1 gives the Rust crates' layout and names.", within(1)
    )
    megabytes_per_file: float = setting(
        64.0, "A file ends with the trajectory that takes it past this size.", within(high=1024, above=0)
    )
    keep_gigabytes: float | None = _keep("size")
    keep_days: float | None = _keep("age")


def _prepare(directory: Path) -> Path:
    if not str(directory).strip():
        raise ConfigError("A sink's directory is empty. Give the name of a folder.")
    folder = Path(directory).absolute()
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except (FileExistsError, NotADirectoryError):
        raise ConfigError(f"{folder}: a sink's directory is not a folder. Choose another path.") from None
    except OSError as cause:
        raise ConfigError(
            f"{folder}: a sink's directory cannot be created ({cause.strerror}). Choose another path."
        ) from cause
    return folder


def build_csv(config: CsvConfig, context: Context) -> Sink:
    from relayrl_sink_files.drafting_sink import DraftingSink
    from relayrl_sink_files.single_sink import SingleSink

    folder = _prepare(config.directory)
    return DraftingSink(SingleSink(folder, ".csv", config), folder, ".csv")


def build_arrow(config: ArrowConfig, context: Context) -> Sink:
    from relayrl_sink_files.arrow_file import finish_imports
    from relayrl_sink_files.drafting_sink import DraftingSink
    from relayrl_sink_files.packed_sink import PackedSink
    from relayrl_sink_files.single_sink import SingleSink

    folder = _prepare(config.directory)
    finish_imports()
    sink = (
        SingleSink(folder, ".arrow", config)
        if config.trajectories_per_file == 1
        else PackedSink(folder, config)
    )
    return DraftingSink(sink, folder, ".arrow")


def build_format(_: object, context: Context) -> Format:
    from relayrl_sink_files.format import TrajectoryFiles

    return TrajectoryFiles()


@hookimpl
def relayrl_sinks() -> list[Offer]:
    return [
        Offer(name="csv", config=CsvConfig, build=build_csv),
        Offer(name="arrow", config=ArrowConfig, build=build_arrow),
    ]


@hookimpl
def relayrl_formats() -> list[Offer]:
    return [Offer(name="trajectories", config=None, build=build_format)]
