"""What a monitor plugin builds."""

from collections.abc import Mapping
from typing import Protocol


class Monitor(Protocol):
    """Is shown figures as work goes on. Whatever it raises is reported, and stops nothing.

    It is built, called and closed on a thread of its own, so it never holds the work up. A build that raises
    anything but an `InputError` is tried again. A config class with `samples_working_thread = True` is built and
    closed on the thread that does the work.
    """

    def record(self, source: str, step: int, values: Mapping[str, float]) -> None:
        """`source` is "train", "agent", "training_server", "inference_server" or "collector".

        `step` counts environment steps, or for an inference server requests. Values are present
        levels or running totals, never changes. `values.time` is when they were reported.
        """

    def close(self) -> None: ...
