"""Metrics as lines, for standard logging or a file."""

import datetime
import json
import logging
import math
import sys
from collections.abc import Mapping

from relayrl_monitors.config import LogConfig
from relayrl_monitors.paced import reported_at

_log = logging.getLogger("relayrl.figures")


def _text(time: str, source: str, step: int, values: Mapping[str, float]) -> str:
    metrics = (f"{name}={value:{'.0f' if value.is_integer() else '.6g'}}" for name, value in values.items())
    return " ".join([time, source, f"step={step}", *metrics])


def _json(time: str, source: str, step: int, values: Mapping[str, float]) -> str:
    # JSON has no NaN and no infinity.
    metrics = {name: value if math.isfinite(value) else None for name, value in values.items()}
    return json.dumps({"time": time, "source": source, "step": int(step), **metrics})


class Log:
    def __init__(self, config: LogConfig) -> None:
        self._format = _json if config.format == "json" else _text
        self._file = config.file
        if self._file is not None:
            self._file.parent.mkdir(parents=True, exist_ok=True)
        elif _log.level == logging.NOTSET:
            _log.setLevel(logging.INFO)

    def record(self, source: str, step: int, values: Mapping[str, float]) -> None:
        time = datetime.datetime.fromtimestamp(reported_at(values), datetime.UTC)
        line = self._format(time.isoformat(timespec="milliseconds"), source, step, values)
        if self._file is not None:
            # Opened for each line, so that the file can be rotated, and shared between processes.
            with self._file.open("a", encoding="utf-8") as file:
                file.write(f"{line}\n")
        elif _log.hasHandlers():
            _log.info("%s", line, extra={"source": source, "step": step, "figures": dict(values)})
        else:
            print(line, file=sys.stderr)  # Without a handler, logging would show only warnings.

    def close(self) -> None:
        """Nothing stays open."""
