"""`[data.columns]`: which of a table's columns hold what."""

import attrs


@attrs.frozen(kw_only=True)
class TableColumns:
    """For a CSV, Parquet or JSON Lines file with a row for each step."""

    observation: str | tuple[str, ...] = attrs.field(
        metadata={"help": "The column or columns that the policy sees, in order."}
    )
    action: str | tuple[str, ...] = attrs.field(
        metadata={"help": "The column or columns of the action that was taken."}
    )
    reward: str | None = attrs.field(
        default=None, metadata={"help": "What that action earned. Only bc can do without it."}
    )
    episode: str | None = attrs.field(
        default=None, metadata={"help": "Names each row's episode. Without it, each row is an episode."}
    )
    probability: str | None = attrs.field(
        default=None, metadata={"help": "Of the action that was taken, for `relayrl eval --logged`."}
    )
    categories: dict[str, tuple[str, ...]] = attrs.field(
        factory=dict, metadata={"help": "For a column of text, its values. They stand for 0, 1, 2 and so on."}
    )

    def __attrs_post_init__(self) -> None:
        if not self.observation or not self.action:
            raise ValueError("observation and action each need at least one column")
        if any(len(set(values)) < len(values) for values in self.categories.values()):
            raise ValueError("categories lists a value twice")
