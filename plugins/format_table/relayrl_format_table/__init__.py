"""The format `table`: CSV, Parquet and JSON Lines files with a row for each step."""

from relayrl_core import Context, Format, Offer, hookimpl

__all__: list[str] = []


def build(_: object, context: Context) -> Format:
    from relayrl_format_table.format import Tables

    return Tables()


@hookimpl
def relayrl_formats() -> list[Offer]:
    return [Offer(name="table", config=None, build=build)]
