"""The format `minari`: local data sets of the Minari library."""

import attrs

from relayrl_core import Offer, hookimpl
from relayrl_format_minari.format import MinariDatasets

__all__: list[str] = []


@attrs.frozen
class FormatConfig:
    pass


@hookimpl
def relayrl_formats() -> list[Offer]:
    return [Offer(name="minari", config=FormatConfig, build=lambda *_: MinariDatasets())]
