"""The worlds of `benchmarks.bandit`. Both sides get the same requests and the same luck, so this needs only NumPy.

The bandit's defaults were chosen on other worlds than these.
"""

from pathlib import Path
from typing import NamedTuple

import numpy as np

DELAY = 200
"""A reward comes this many requests after its decision."""
REQUESTS = {"bilinear": 20_000, "bent": 50_000, "digits": 10_000, "drifting": 30_000}
_READER, _ARTICLE, _SHOWN, _IN_STOCK, _LIFE = 6, 8, 20, 200, 20


class World(NamedTuple):
    """A row for each request. `candidates` is None where the actions are fixed."""

    observations: np.ndarray
    candidates: np.ndarray | None
    chances: np.ndarray
    """Each option's expected reward."""
    rewards: np.ndarray

    def earned(self, choices: np.ndarray) -> dict[str, float]:
        """The expected reward of these choices, summed, and how far it is below the best."""
        reward = float(self.chances[np.arange(len(choices)), choices].sum())
        return {"reward": reward, "regret": float(self.chances.max(1).sum()) - reward}


def make_world(name: str, seed: int, digits: Path) -> World:
    rng, count = np.random.default_rng([seed, len(name)]), REQUESTS[name]
    if name == "digits":
        # Each image comes several times, in a random order. Naming its digit earns 1.
        images, labels = (data := np.load(digits))["images"] / 16, data["labels"]
        order = np.concatenate([rng.permutation(len(labels)) for _ in range(count // len(labels) + 1)])[
            :count
        ]
        right = (labels[order, None] == np.arange(10)).astype(np.float32)
        return World(images[order].astype(np.float32), None, right, right)
    readers = rng.standard_normal((count, _READER), np.float32)
    # A new article takes the place of the oldest every few requests, and a request offers some of those in stock.
    articles = rng.standard_normal((count // _LIFE + _IN_STOCK, _ARTICLE), np.float32)
    shown = rng.random((count, _IN_STOCK)).argsort(1)[:, :_SHOWN]
    candidates = articles[np.arange(count)[:, None] // _LIFE + shown]
    logits = _bilinear(rng, readers, candidates)
    if name == "bent":
        logits = (logits + _bent(rng, readers, candidates)) / np.sqrt(2)
    if name == "drifting":  # Every third of the way, half of the taste's variance is replaced.
        for start in (count // 3, 2 * count // 3):
            logits[start:] = (logits + _bilinear(rng, readers, candidates))[start:] / np.sqrt(2)
    chances = 1 / (1 + np.exp(3.3 - logits))
    return World(readers, candidates, chances, (rng.random((count, 1)) < chances).astype(np.float32))


def _standard(values: np.ndarray) -> np.ndarray:
    return (values - values.mean()) / values.std()


def _bilinear(rng: np.random.Generator, readers: np.ndarray, candidates: np.ndarray) -> np.ndarray:
    tastes = readers @ rng.normal(size=(_READER, _ARTICLE)) + rng.normal(size=_ARTICLE)
    return _standard(np.einsum("ra,rna->rn", tastes, candidates))


def _bent(rng: np.random.Generator, readers: np.ndarray, candidates: np.ndarray) -> np.ndarray:
    """A reader has an ideal for two mixtures of an article's features, and dislikes too much as well as too little."""
    ideals = np.tanh(readers @ rng.normal(size=(_READER, 2)) / np.sqrt(_READER))
    mixtures = candidates @ rng.normal(size=(_ARTICLE, 2)) / np.sqrt(_ARTICLE)
    return _standard(np.exp(-np.square(mixtures - ideals[:, None])).sum(2))
