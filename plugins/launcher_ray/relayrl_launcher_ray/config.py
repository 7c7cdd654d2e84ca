"""The keys of `[collectors]` for Ray."""

import re
from typing import Any

import attrs

from relayrl_core import setting, within


def _check_address(_: Any, __: Any, text: str | None) -> None:
    match = re.fullmatch(r"auto|(?:[\w.-]+|\[[0-9A-Fa-f:.]+\]):([0-9]{1,5})", text or "", re.ASCII)
    if text is not None and not (match and 0 < int(match[1] or 1) < 65536):
        raise ValueError('it must be "auto", or the head node\'s address, like "10.0.0.1:6379"')


@attrs.frozen(kw_only=True)
class RayConfig:
    address: str | None = setting(
        None, 'A running cluster: "HOST:PORT" or "auto". Without it, a local one is started.', _check_address
    )
    cpus: float = setting(1.0, "The CPUs that Ray reserves for each collector.", within(0.01))
    start_seconds: float = setting(
        300.0, "How long the run waits while no collector is running.", within(above=0)
    )

    def __attrs_post_init__(self) -> None:
        if self.cpus > 1 and self.cpus % 1:
            raise ValueError("above 1, cpus must be a whole number")
