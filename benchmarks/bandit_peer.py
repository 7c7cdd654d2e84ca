"""Vowpal Wabbit's side of `benchmarks.bandit`, which runs this in the peers' environment and reads its JSON."""

import json
import sys
import time
from pathlib import Path

import numpy as np
import vowpalwabbit

from benchmarks.bandit_worlds import DELAY, World, make_world


def _features(values: np.ndarray) -> str:
    return " ".join(f"{index}:{value:.4f}" for index, value in enumerate(values.tolist()) if value)


def _lines(world: World, request: int, known: dict[bytes, str]) -> list[str]:
    """A request in Vowpal Wabbit's text format, with the namespaces `User` and `Action`."""
    shared = f"shared |User {_features(world.observations[request])}"
    if world.candidates is None:
        return [shared, *(f"|Action a{n}" for n in range(world.chances.shape[1]))]
    for row in world.candidates[request]:
        if row.tobytes() not in known:
            known[row.tobytes()] = f"|Action {_features(row)}"
    return [shared, *(known[row.tobytes()] for row in world.candidates[request])]


def _workspace(settings: str) -> vowpalwabbit.Workspace:
    return vowpalwabbit.Workspace(f"--cb_explore_adf -q UA --quiet {settings}")


def play(name: str, seed: str, digits: str, settings: str) -> dict[str, float]:
    world, rng, known = make_world(name, int(seed), Path(digits)), np.random.default_rng(int(seed)), {}
    learner, choices, waiting = _workspace(settings), [], {}
    for request in range(len(world.chances)):
        lines = _lines(world, request, known)
        edges = np.cumsum(probabilities := learner.predict(lines))
        choices.append(choice := int(edges.searchsorted(rng.random() * edges[-1])))
        # Its label is a cost, so a click is -1.
        lines[1 + choice] = f"0:{-world.rewards[request, choice]}:{probabilities[choice]} {lines[1 + choice]}"
        waiting[request + DELAY] = lines
        if request in waiting:
            learner.learn(waiting.pop(request))
    return world.earned(np.array(choices))


def time_predictions(count: str, settings: str) -> list[float]:
    """The processor seconds of one `predict` among 30 candidates, in each of some rounds. The text is made ahead."""
    rng, learner, rounds = np.random.default_rng(0), _workspace(settings), []
    world = World(rng.normal(size=(100, 6)), rng.normal(size=(100, 30, 8)), np.zeros(0), np.zeros(0))
    requests = [_lines(world, n, {}) for n in range(100)]
    for _ in range(3):
        began = time.process_time()
        for n in range(int(count)):
            learner.predict(requests[n % 100])
        rounds.append((time.process_time() - began) / int(count))
    return rounds


def save_digits(file: str) -> None:
    """The test set of Alpaydin and Kaynak's Optical Recognition of Handwritten Digits (UCI, CC BY 4.0)."""
    from sklearn.datasets import load_digits

    images, labels = load_digits(return_X_y=True)
    np.savez(file, images=images, labels=labels)


if __name__ == "__main__":
    print(json.dumps(globals()[sys.argv[1]](*sys.argv[2:])))
