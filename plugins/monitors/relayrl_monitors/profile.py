"""Where the working thread spends its time."""

import logging
from collections.abc import Mapping
from pathlib import Path

from pyinstrument import Profiler
from pyinstrument.renderers import SpeedscopeRenderer

from relayrl_core import ConfigError
from relayrl_monitors.config import ProfileConfig
from relayrl_monitors.names import writer_name

_log = logging.getLogger("relayrl")


class Profile:
    """Samples the thread that builds it, until that thread closes it."""

    def __init__(self, config: ProfileConfig, folder: Path | None) -> None:
        if (directory := config.file.parent if config.file else folder) is None:
            raise ConfigError("There is no run folder for the report. Give the monitor a file.")
        directory.mkdir(parents=True, exist_ok=True)
        self._directory, self._file, self._source = directory, config.file, "idle"
        self._profiler = Profiler(config.seconds, async_mode="disabled")
        self._profiler.start()

    def record(self, source: str, step: int, values: Mapping[str, float]) -> None:
        self._source = source

    def close(self) -> None:
        self._profiler.stop()
        file = self._file or self._directory / f"profile-{writer_name(self._source)}.html"
        if file.suffix == ".html":
            report = self._profiler.output_html()
        elif file.suffix == ".json":
            report = self._profiler.output(SpeedscopeRenderer())
        else:
            report = self._profiler.output_text()
        file.write_text(report, encoding="utf-8")
        _log.info("The profile is in %s.", file)
