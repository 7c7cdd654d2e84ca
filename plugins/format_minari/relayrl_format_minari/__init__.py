"""The format `minari`: local data sets of the Minari library."""

from relayrl_core import Offer, hookimpl
from relayrl_format_minari.format import MinariDatasets

__all__: list[str] = []


@hookimpl
def relayrl_formats() -> list[Offer]:
    return [Offer(name="minari", config=None, build=lambda *_: MinariDatasets())]
