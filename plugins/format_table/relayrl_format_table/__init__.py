"""The format `table`: CSV, Parquet and JSON Lines files with a row for each step."""

import attrs

from relayrl_core import Context, Format, Offer, hookimpl

__all__: list[str] = []


@attrs.frozen
class FormatConfig:
    pass


def build(config: FormatConfig, context: Context) -> Format:
    from relayrl_format_table.format import Tables

    return Tables()


@hookimpl
def relayrl_formats() -> list[Offer]:
    return [Offer(name="table", config=FormatConfig, build=build)]
