"""What a monitor plugin builds."""

from collections.abc import Mapping
from typing import Protocol


class Monitor(Protocol):
    """Receives metrics as the work goes on. An exception in a monitor is logged, and stops nothing.

    A monitor is built, called and closed on its own thread, so it never holds the work up. A build that raises
    anything but an `InputError` is tried again. If its config class has `samples_working_thread = True`,
    the monitor is built and closed on the thread that does the work.
    """

    def record(self, source: str, step: int, values: Mapping[str, float]) -> None:
        """`source` is "train", "agent", "training_server", "inference_server" or "collector".

        `step` counts environment steps, or for an inference server requests. Values are present
        levels or running totals, never changes. `values.time` is when the values were reported.
        """

    def close(self) -> None: ...
