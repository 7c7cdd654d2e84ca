"""How a run is going."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, ClassVar

import attrs

from relayrl_core.data.metrics import is_episode_metric


@attrs.frozen(kw_only=True)
class Report:
    """What `on_progress` gets and `train` returns. Counts and `seconds` include earlier parts of a resumed run."""

    columns: ClassVar = (
        "steps",
        "episodes",
        "updates",
        "seconds",
        "mean_return",
        "steps_per_second",
        "stale_steps",
    )

    steps: int
    episodes: int
    updates: int
    seconds: float
    mean_return: float | None
    """Over the last 100 episodes. None until one has ended."""
    model: Path
    total_steps: int | None
    steps_per_second: float
    stale_steps: int
    """Steps that came from too old a model to learn from."""
    metrics: Mapping[str, float]
    """The last 100 episodes' further metrics, such as `mean_length`, and the last update's, such as losses."""

    def numbers(self) -> dict[str, float | None]:
        """Every number, by name."""
        return {**{name: getattr(self, name) for name in self.columns}, **self.metrics}

    def to_json(self) -> dict[str, Any]:
        scores = {name: value for name, value in self.metrics.items() if is_episode_metric(name)}
        return attrs.asdict(self) | scores | {"model": str(self.model)}
