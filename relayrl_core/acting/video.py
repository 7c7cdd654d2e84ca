"""Records an episode."""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from relayrl_core.acting.collector import Collector
from relayrl_core.data.files import atomic_path
from relayrl_core.errors import InputError
from relayrl_core.plugins.catalogue import needing
from relayrl_core.plugins.environment import Environment

_SUFFIXES = (".mp4", ".gif")


def record(collector: Collector, env: Environment, file: Path) -> None:
    """Plays until the first episode ends."""
    if file.suffix.lower() not in _SUFFIXES or not file.parent.is_dir():
        raise InputError(f"{file}: a video needs a folder that exists, and a name that ends in .mp4 or .gif.")
    render = getattr(env, "render", lambda: (None, 0))
    frame, rate = render()
    if not isinstance(frame, np.ndarray):
        raise InputError(
            'The environment gives no picture with render_mode = "rgb_array". Leave the video out.'
        )
    with atomic_path(file) as partial, _writer(partial, file.suffix.lower(), rate) as writer:
        writer.append_data(frame)
        # The step that ends the episode also resets the environment, so it has no picture.
        while not len(collector.step()):
            collector.take()
            writer.append_data(render()[0])


@contextlib.contextmanager
def _writer(file: Path, suffix: str, rate: float) -> Iterator[Any]:
    with needing("video", "Recording a video"):
        import imageio.v2
        import imageio_ffmpeg  # noqa: F401 (imageio would miss it only at the first frame.)
    # The format is told by the name's ending.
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
