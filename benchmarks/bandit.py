"""The bandit beside Vowpal Wabbit: python -m benchmarks.bandit [speed] [bilinear] [bent] [digits] [drifting]

A reward comes a fixed number of requests late. An `Agent` counts that delay in seconds, so for the scores this
drives the learner and its exported model itself, and the results repeat. `speed` times `Agent.decide`.
"""

import json
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.bandit_worlds import DELAY, REQUESTS, World, make_world
from benchmarks.slices import ROOT
from relayrl_core import Agent, Learner, make_backend
from tests.decisions import batch_of, learner_for

SEEDS, PILOT_SEED, CALLS = range(5), 5, 2000
SETTINGS = (
    "--cb_type dm -l 0.05 --epsilon 0.05",
    "--cb_type dm -l 0.05 --epsilon 0.01",
    "--cb_type dm -l 0.02 --epsilon 0.01",
    "--cb_type dm -l 0.1 --epsilon 0.01",
    "--cb_type dm -l 0.5 --epsilon 0.05",
    "--cb_type dm -l 0.5 --epsilon 0.01",
    "--cb_type mtr -l 0.05 --epsilon 0.05",
    "--cb_type mtr -l 0.05 --squarecb --gamma_scale 10",
    "--cb_type dm -l 0.01 --power_t 0 --epsilon 0.01",
)
"""Each is tried on a seed of its own, and the best then plays the others."""


def peer(*arguments: Any) -> Any:
    command = [ROOT / ".venv-peers/bin/python", "-m", "benchmarks.bandit_peer", *map(str, arguments)]
    return json.loads(subprocess.run(command, cwd=ROOT, check=True, stdout=subprocess.PIPE).stdout)


def spaces_of(world: World) -> dict[str, Any]:
    observation = {"type": "Box", "shape": [world.observations.shape[1]]}
    if world.candidates is None:
        return {"observation": observation, "action": {"type": "Discrete", "n": world.chances.shape[1]}}
    candidate = {"type": "Box", "shape": [world.candidates.shape[2]]}
    return {"observation": observation, "candidate": candidate, "max_candidates": 50}


def play(world: World, seed: int) -> tuple[np.ndarray, Learner]:
    """The choices of the bandit, with no setting given."""
    learner, rng = learner_for(spaces_of(world), seed, name="bandit"), np.random.default_rng(seed)
    policy, steps, learned = learner.models()["default"].open(make_backend(None)), [], 0
    for request, observation in enumerate(world.observations):
        if world.candidates is not None:
            observation = {"observation": observation, "candidates": world.candidates[request]}
        steps.append(policy.act(observation, None, rng)[0])
        if (known := request + 1 - DELAY) - learned >= learner.interval:
            due = steps[learned:known]
            rewards = world.rewards[np.arange(learned, known), [step.actions[""][0] for step in due]]
            learner.learn({"default": batch_of(policy.spaces, due, rewards)}, len(due), 0.0)
            learner.models()  # This writes the new weights into the model that the policy has open.
            learned = known
    return np.array([step.actions[""][0] for step in steps]), learner


def compare(name: str, digits: Path) -> None:
    pilots = {settings: peer("play", name, PILOT_SEED, digits, settings)["reward"] for settings in SETTINGS}
    best = max(pilots, key=pilots.__getitem__)
    print(f"{name}, {REQUESTS[name]:,} requests. On the pilot seed, Vowpal Wabbit earns:")
    print(*(f"  {reward:7,.0f} with {settings}" for settings, reward in pilots.items()), sep="\n", flush=True)
    worlds = (make_world(name, seed, digits) for seed in SEEDS)
    ours = [world.earned(play(world, seed)[0]) for seed, world in zip(SEEDS, worlds, strict=True)]
    theirs = [peer("play", name, seed, digits, best) for seed in SEEDS]
    for measure in ("reward", "regret"):
        own, other = (np.array([each[measure] for each in side]) for side in (ours, theirs))
        ratios = f"{own.sum() / other.sum():.3f}x, by seed {min(own / other):.2f} to {max(own / other):.2f}"
        print(f"  {measure}: {own.mean():,.0f} against {other.mean():,.0f}: {ratios}", flush=True)


def time_decisions(agent: Agent, requests: list[tuple[Any, Any]], name: str) -> float:
    """The processor seconds of one decision, those of the agent's own threads included."""
    began = time.process_time()
    for n in range(CALLS):
        observation, candidates = requests[n % len(requests)]
        agent.decide(observation, f"{name}-{n}", candidates=candidates, deterministic=False)
    agent.flush()
    return (time.process_time() - began) / CALLS


def speed(folder: Path) -> None:
    """The sides take turns. Each gets its requests in its own form, made ahead: arrays here, and text there."""
    rng, world = np.random.default_rng(0), make_world("bilinear", 0, folder)
    model = play(World(*(part[:2000] for part in world)), 0)[1].models()["default"].save(folder / "model")
    requests = [(rng.normal(size=6), rng.normal(size=(30, 8))) for _ in range(100)]
    learning = {
        "run": {"out": str(folder / "run")},
        "agent": {"learn": True},
        "algorithm": {"name": "bandit"},
    }
    with Agent(model=model) as acting, Agent(learning, model) as recording:
        rounds = [
            (
                statistics.median(peer("time_predictions", CALLS // 4, SETTINGS[0])),
                time_decisions(acting, requests, str(number)),
                time_decisions(recording, requests, str(number)),
            )
            for number in range(5)
        ]
    theirs, *ours = (statistics.median(each) * 1e6 for each in zip(*rounds, strict=True))
    print(f"Among 30 candidates, Vowpal Wabbit's predict takes {theirs:.0f} µs.")
    for seconds, kind in zip(ours, ("only acts", "learns, and so keeps each decision on disk"), strict=True):
        print(f"  decide takes {seconds:.0f} µs, {seconds / theirs:.2f}x, in an agent that {kind}")


def main(names: list[str]) -> None:
    with tempfile.TemporaryDirectory() as temporary:
        for name in names or ["speed", *REQUESTS]:
            if name == "digits":
                peer("save_digits", Path(temporary, "digits.npz"))
            if name == "speed":
                speed(Path(temporary))
            else:
                compare(name, Path(temporary, "digits.npz"))


if __name__ == "__main__":
    main(sys.argv[1:])
