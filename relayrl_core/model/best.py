"""Which of a run's models its folder stands for: the last, or the best if evaluations have since fallen."""

import json
from pathlib import Path
from typing import Any

import attrs

from relayrl_core.data.figures import format_figure
from relayrl_core.data.files import read_text, write_atomically
from relayrl_core.errors import ModelError

_LEAD_FILE = "lead.json"


@attrs.frozen
class Lead:
    """Lies in a run's `best/` while that scores higher than the run's latest evaluation."""

    best_return: float = attrs.field(converter=float)
    latest_return: float = attrs.field(converter=float)
    settings: Any
    """What both were scored on."""

    @classmethod
    def read(cls, best: Path) -> "Lead | None":
        if not (file := best / _LEAD_FILE).is_file():
            return None
        try:
            return cls(**json.loads(read_text(file, ModelError)))
        except (ValueError, TypeError, RecursionError) as cause:
            raise ModelError(
                f"{file} is damaged. Give {best} for the best model, or {best.with_name('model')} for the last."
            ) from cause

    def write(self, best: Path) -> None:
        write_atomically(best / _LEAD_FILE, json.dumps(attrs.asdict(self)).encode())

    @staticmethod
    def remove(best: Path) -> None:
        (best / _LEAD_FILE).unlink(missing_ok=True)


def models_folder(path: Path) -> Path:
    """For a run's folder, its `best/` or its `model/`. Any other path stands for itself."""
    if not ((path / "config.toml").is_file() and (path / "model").is_dir()):
        return path
    return path / ("best" if (path / "best" / _LEAD_FILE).is_file() else "model")


def explain_choice(path: Path) -> str | None:
    """What to tell the user, if `path` is a run that stands for its best model."""
    if models_folder(path) != (best := path / "best") or (lead := Lead.read(best)) is None:
        return None
    return (
        f"Using {best}, which scored {format_figure(lead.best_return)}, while the run's latest evaluation "
        f"scored {format_figure(lead.latest_return)}. For the last model, give {path / 'model'}."
    )
