"""How a run is going."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import attrs

from relayrl_core.data.scores import is_score

COLUMNS = ("steps", "episodes", "updates", "seconds", "mean_return", "steps_per_second", "stale_steps")


@attrs.frozen(kw_only=True)
class Report:
    """What `on_progress` gets and `train` returns. Counts and `seconds` include earlier parts of a resumed run."""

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
    """The last 100 episodes' further figures, such as `mean_length`, and the last update's, such as losses."""

    def figures(self) -> dict[str, float | None]:
        """Every number, by name."""
        return {**{name: getattr(self, name) for name in COLUMNS}, **self.metrics}

    def to_json(self) -> dict[str, Any]:
        scores = {name: value for name, value in self.metrics.items() if is_score(name)}
        return attrs.asdict(self) | scores | {"model": str(self.model)}
