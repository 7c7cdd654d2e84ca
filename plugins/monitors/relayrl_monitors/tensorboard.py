"""Metrics as TensorBoard's scalars."""

import time
import uuid
from collections.abc import Mapping
from pathlib import Path

from tensorboardX.event_file_writer import EventsWriter
from tensorboardX.proto.event_pb2 import Event, SessionLog
from tensorboardX.proto.summary_pb2 import Summary

from relayrl_core import ConfigError
from relayrl_monitors.config import TensorBoardConfig
from relayrl_monitors.names import writer_name
from relayrl_monitors.paced import reported_at

_SECONDS_BETWEEN_FLUSHES = 10.0  # A flush waits for the disk.


class TensorBoard:
    """Does without `SummaryWriter`, which blocks for ever once its writing thread has met a full disk."""

    def __init__(self, config: TensorBoardConfig, folder: Path | None) -> None:
        if (directory := config.directory or (folder and folder / "tensorboard")) is None:
            raise ConfigError("There is no run folder for the events. Give the monitor a directory.")
        self._directory, self._flush_at = directory, 0.0
        self._writer: EventsWriter | None = None

    def record(self, source: str, step: int, values: Mapping[str, float]) -> None:
        if self._writer is None:
            (directory := self._directory / writer_name(source)).mkdir(parents=True, exist_ok=True)
            # TensorBoard reads files in the order of their names.
            suffix = f".{time.time_ns()}.{uuid.uuid4().hex[:8]}"
            self._writer = EventsWriter(str(directory / "events"), suffix)
            # This hides the points that a killed run wrote after the checkpoint that it is resumed from.
            start = SessionLog(status=SessionLog.START)
            self._writer.write_event(Event(wall_time=time.time(), step=step, session_log=start))
        scalars = [Summary.Value(tag=name, simple_value=value) for name, value in values.items()]
        self._writer.write_event(
            Event(wall_time=reported_at(values), step=step, summary=Summary(value=scalars))
        )
        if time.monotonic() >= self._flush_at:
            self._flush_at = time.monotonic() + _SECONDS_BETWEEN_FLUSHES
            self._writer.flush()

    def close(self) -> None:
        if self._writer is not None:
            self._writer.close()
