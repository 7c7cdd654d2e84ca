"""What each codec does to the size of a frame, and to the time that sending and reading it takes.

Run it with `python -m benchmarks.codecs`. The frames are whole batches of random steps.
"""

import functools
import os
import secrets
import tempfile
import timeit
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
from gymnasium import wrappers

from relayrl_core import Batch, Experience, Message, Spaces, Wire, check_config, read_document
from relayrl_core.builtin.live.link.payloads import experience_message

Table = dict[str, Any]


def rendered(name: str) -> gymnasium.Env:
    """Every fifth pixel of the environment's picture."""
    env = wrappers.AddRenderObservation(gymnasium.make(name, render_mode="rgb_array"))
    space = gymnasium.spaces.Box(0, 255, env.observation_space.low[::5, ::5].shape, np.uint8)
    return wrappers.TransformObservation(env, lambda image: image[::5, ::5], space)


def record(env: gymnasium.Env, steps: int) -> Message:
    """The message that a collector would send for `steps` random steps."""
    rng, choices = np.random.default_rng(0), int(env.action_space.n)
    actions, seen, rewards, ends = rng.integers(choices, size=steps), [], [], []
    observation, _ = env.reset(seed=0)
    for step, action in enumerate(actions, 1):
        seen.append(observation)
        observation, reward, terminated, truncated, _ = env.step(action)
        rewards.append(reward)
        if terminated or truncated or step == steps:
            ends.append((step, observation, terminated, truncated))
            observation, _ = env.reset()
    env.close()
    stops, finals, terminated, truncated = map(np.array, zip(*ends, strict=True))
    ids = np.tile(rng.integers(256, size=16, dtype=np.uint8), (len(ends), 1))
    batch = Batch(
        spaces=Spaces(env.observation_space, env.action_space),
        observations={"": np.array(seen)},
        actions={"": actions},
        samples=actions[:, None].astype(np.float32),
        # A real policy's log-probabilities all differ, and so hardly compress.
        log_probs=np.log(rng.uniform(0.1, 0.9, steps)).astype(np.float32),
        rewards=np.array(rewards, np.float32),
        versions=np.zeros(steps, np.int64),
        lengths=np.diff(stops, prepend=0),
        terminated=terminated,
        truncated=truncated,
        observed=np.ones(len(ends), bool),
        final_observations={"": finals},
        actor_ids=ids,
        stream_ids=ids,
        episodes=np.arange(len(ends)),
        first_steps=np.zeros(len(ends), np.int64),
    )
    return experience_message(Experience({"default": batch}, steps, []))


def choices(key: Path) -> dict[str, list[Table]]:
    formats = ("float16", "bfloat16", "int8_symmetric", "int8_asymmetric")
    alone: dict[str, Table] = {
        "`lz4`": {"name": "lz4"},
        **{f"`zstd`, level {level}": {"name": "zstd", "level": level} for level in (1, 3, 9)},
        "`checksum`": {"name": "checksum"},
        "`encrypt`": {"name": "encrypt", "key": {"file": str(key)}},
        **{f"`quantize`, {name}": {"name": "quantize", "format": name} for name in formats},
    }
    together = ["`quantize`, int8_symmetric", "`zstd`, level 3", "`checksum`", "`encrypt`"]
    return {label: [table] for label, table in alone.items()} | {
        "int8_symmetric, `zstd`, `checksum`, `encrypt`": [alone[label] for label in together]
    }


def measure(codecs: list[Table], message: Message) -> tuple[int, float]:
    """The frame's bytes, and the least seconds to encode and then decode it."""
    config = check_config(read_document({"codecs": codecs}))
    wire = Wire.of(config)
    timer = functools.partial(timeit.repeat, lambda: wire.decode(wire.encode(message)), number=1)
    repeats = int(0.2 / min(timer(repeat=3))) + 5
    return len(wire.encode(message)), min(timer(repeat=repeats))


def main() -> None:
    os.environ.setdefault("SDL_VIDEODRIVER", "dummy")
    os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")
    # Once it has freed a large block, glibc keeps memory instead of mapping it anew for each frame.
    bytearray(30 << 20)
    messages = {
        "Vectors": record(gymnasium.make("Acrobot-v1"), 1024),
        "Images": record(rendered("CartPole-v1"), 128),
    }
    plain = {name: measure([], message) for name, message in messages.items()}

    def row(*cells: str) -> None:
        print("|", " | ".join(cells), "|")

    row("Codecs", *(f"{name}: {figure}" for name in messages for figure in ("size", "time")))
    row("---", *["---:"] * 2 * len(messages))
    row("none", *(text for size, time in plain.values() for text in (f"{size:,} B", f"{time * 1e6:,.0f} µs")))
    with tempfile.TemporaryDirectory() as folder:
        (key := Path(folder, "key")).write_text(secrets.token_hex(32))
        for label, codecs in choices(key).items():
            cells = []
            for name, message in messages.items():
                size, time = np.divide(measure(codecs, message), plain[name])
                cells += (f"{size:.3f}", f"{time:.1f}")
            row(label, *cells)


if __name__ == "__main__":
    main()
