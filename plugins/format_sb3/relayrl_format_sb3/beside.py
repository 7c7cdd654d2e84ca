"""Finds a model's `VecNormalize` statistics, which Stable-Baselines3 keeps outside the model's own file."""

import contextlib
import re
from pathlib import Path

import numpy as np

from relayrl_core import InputError
from relayrl_format_sb3.features import parts_of
from relayrl_format_sb3.normalizer import Normalizer, read_normalizer
from relayrl_format_sb3.saved import Saved

_OR_NONE = "If its observations were not normalised, give --normalize none."
# RL Zoo writes its settings as a list of pairs.
_ZOO_NORMALIZES = re.compile(rb"\bnormalize(:|\s+-) +(?![Ff]alse)")


def settle_normalizer(saved: Saved, given: Path | None) -> tuple[Normalizer | None, list[str]]:
    """`given` is --normalize. Without it, a file is used only if it is known to be this model's."""
    if given is not None:
        return None if str(given) == "none" else read_normalizer(given), []
    if saved.algorithm == "ppo" and saved.last_seen and not saved.last_raw:
        return None, []  # A trained on-policy model would have kept a raw observation under VecNormalize.
    files = _statistics_near(saved.path)
    for file in files:
        with contextlib.suppress(InputError):
            normalizer = read_normalizer(file)
            if _is_of_checkpoint(file, saved.path) or _gave_last_observation(normalizer, saved):
                return normalizer, [f"VecNormalize's statistics are from {file}, which was saved with it."]
    if files:
        raise InputError(
            f"{saved.path}: it may have trained under VecNormalize, but {files[0]} cannot be shown to have been "
            f"saved with it. Give that file, or the model's own, with --normalize. {_OR_NONE}"
        )
    if _shows_normalizer(saved):
        raise InputError(
            f"{saved.path}: it trained under VecNormalize, whose statistics are not in it or beside it. "
            f"Give them with --normalize vecnormalize.pkl. {_OR_NONE}"
        )
    unknown = (
        "Its observations are taken as they come: no statistics of VecNormalize lie beside it, and this "
        "algorithm's file does not record their use. If it had them, convert it again with --normalize."
    )
    return None, [unknown] if saved.last_seen else []


def _folders(model: Path) -> list[Path]:
    """RL Zoo keeps a run's models in ID_1/, and its statistics and settings in ID_1/ID/."""
    folder = model.parent
    names = (model.stem, folder.resolve().name.rpartition("_")[0])
    of_zoo = [each.parent for each in sorted(folder.glob("*/args.yml"))]
    return list(dict.fromkeys([folder, *(folder / name for name in names), *of_zoo]))


def _statistics_near(model: Path) -> list[Path]:
    files = [file for folder in _folders(model) for file in sorted(folder.glob("*.pkl"))]
    return [file for file in files if "norm" in file.name.lower() or b"VecNormalize" in _start(file, 256)]


def _start(file: Path, count: int) -> bytes:
    with contextlib.suppress(OSError), file.open("rb") as opened:
        return opened.read(count)
    return b""


def _is_of_checkpoint(file: Path, model: Path) -> bool:
    """Goes by `CheckpointCallback`'s names, since it saves within a step and the last observations differ."""
    name, found = re.subn(r"_(\d+_steps)$", r"_vecnormalize_\1", model.stem)
    return bool(found) and file == model.with_name(f"{name}.pkl")


def _gave_last_observation(normalizer: Normalizer, saved: Saved) -> bool:
    """Whether normalising its last raw observation gives the model's last one, as only the right file does."""
    if not saved.last_seen or normalizer.last_raw.keys() != saved.last_seen.keys():
        return False
    for key, seen in saved.last_seen.items():
        value = normalizer.last_raw[key]
        if key in normalizer.moments:
            mean, std = normalizer.moments[key]
            value = np.clip((value - mean) / std, -normalizer.clip, normalizer.clip)
        if value.ndim == 4 and value.shape != seen.shape:  # The model has an image's channels first.
            value = value.transpose(0, 3, 1, 2)
        if value.shape != seen.shape or not np.allclose(value, seen, atol=1e-6):
            return False
    return True


def _shows_normalizer(saved: Saved) -> bool:
    if any(_ZOO_NORMALIZES.search(_start(each / "config.yml", 1 << 16)) for each in _folders(saved.path)):
        return True
    if saved.algorithm == "ppo":
        return bool(saved.last_raw)
    # An off-policy model always keeps a raw observation. Look for a changed type or values out of bounds.
    spaces = parts_of(saved.observation)
    for key in saved.last_seen.keys() & saved.last_raw.keys() & spaces.keys():
        seen, raw = saved.last_seen[key], saved.last_raw[key]
        low, high = getattr(spaces[key], "low", -np.inf), getattr(spaces[key], "high", np.inf)
        if seen.shape != raw.shape or seen.dtype != raw.dtype:
            return True
        if np.all((low <= raw) & (raw <= high)) and np.any((seen < low) | (seen > high)):
            return True
    return False
