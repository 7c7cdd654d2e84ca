"""Records an episode."""

import contextlib
import logging
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from relayrl_core import Array, Collector, Environment, InputError, atomic_path, needing
from relayrl_core.builtin.evaluation.scoring import play

_SUFFIXES = (".mp4", ".gif")


def check_video_name(file: Path) -> None:
    if file.suffix.lower() not in _SUFFIXES or not file.parent.is_dir():
        raise InputError(f"{file}: a video needs a folder that exists, and a name that ends in .mp4 or .gif.")


def record(collector: Collector, env: Environment, file: Path, limit: int | None) -> None:
    """Plays one episode, or one game. The last step also resets the environment, so it has no picture."""
    try:
        first, rate = getattr(env, "render", lambda: (None, 30))()
    except NotImplementedError:
        first, rate = None, 30

    def picture() -> Any:
        return _observed(collector) if first is None else env.render()[0]  # type: ignore[attr-defined]

    if first is None:
        if _observed(collector) is None:
            raise InputError(
                'The environment gives no picture with render_mode = "rgb_array", and its observations are '
                "no images. Give it a render method, or leave the video out."
            )
        logging.getLogger("relayrl").warning(
            "The environment gives no picture, so its observations are filmed."
        )
    with atomic_path(file) as partial, _writer(partial, file.suffix.lower(), rate) as writer:
        play(collector, env, 1, 1, limit, before_step=lambda: writer.append_data(_as_rgb(picture())))


def _observed(collector: Collector) -> Array | None:
    """The newest frame of the first observation that is an image."""
    for column in next(iter(collector.views.values())).observations.values():
        if column.dtype == np.uint8 and column.ndim > 2 and sorted(column.shape[1:])[-2] >= 8:
            frame: Array = column[0]
            return (
                frame[-1]
                if frame.ndim == 4
                or (frame.ndim == 3 and 3 not in frame.shape[::2] and frame.shape[0] < frame.shape[2])
                else frame
            )
    return None


def _as_rgb(picture: Any) -> Array:
    frame = np.asarray(picture)
    if frame.ndim == 3 and frame.shape[2] > 4 >= frame.shape[0]:
        frame = frame.transpose(1, 2, 0)
    if frame.dtype.kind not in "biuf" or frame.ndim not in (2, 3) or not frame.size:
        raise InputError(
            f"The environment's picture is {picture!r:.60}. Return an array of (height, width, 3)."
        )
    if frame.dtype != np.uint8:
        frame = np.nan_to_num(frame.astype(np.float64)) * (
            255 if frame.dtype.kind in "bf" and not (frame > 1.5).any() else 1
        )
        frame = np.rint(frame.clip(0, 255)).astype(np.uint8)
    frame = np.atleast_3d(frame)
    return np.ascontiguousarray(frame[..., :3] if frame.shape[2] >= 3 else frame[..., :1].repeat(3, 2))


@contextlib.contextmanager
def _writer(file: Path, suffix: str, rate: float) -> Iterator[Any]:
    with needing("relayrl-core[video]", "Recording a video"):
        import imageio.v2
        import imageio_ffmpeg  # noqa: F401 (imageio would miss it only at the first frame.)
    # imageio chooses the format by the file's suffix, which the hidden partial file lacks.
    named = file.with_name(file.name + suffix)
    options: dict[str, Any] = (
        {"fps": rate, "macro_block_size": 2} if suffix == ".mp4" else {"duration": 1000 / rate, "loop": 0}
    )
    try:
        with imageio.v2.get_writer(named, **options) as writer:
            yield writer
        named.replace(file)
    finally:
        named.unlink(missing_ok=True)
