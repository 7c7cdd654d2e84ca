"""One side of one workload: python -m benchmarks.worker WORKLOAD SIDE THREADS"""

import contextlib
import itertools
import sys
import tempfile
from collections.abc import Callable
from typing import Any

import numpy as np

from benchmarks.sides import TRAIN, make_peer, our_config
from benchmarks.slices import Turns
from benchmarks.workloads import GPU_RATES, RATES, WHOLE

EPISODE_STEPS = 200


def episodes(side: str, stack: contextlib.ExitStack) -> Callable[[Any], None]:
    """A function that acts for one episode, on one observation at a time."""
    if side == "sb3":
        model = make_peer(side, WHOLE, 1)

        def predict(observation: Any) -> None:
            for _ in range(EPISODE_STEPS):
                model.predict(observation, deterministic=True)

        return predict
    from relayrl_core import Agent, train

    folder = stack.enter_context(tempfile.TemporaryDirectory())
    bundle = train(our_config(WHOLE) | {"run": {"steps": 256}}, folder).model
    if side == "onnxruntime":
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        session = onnxruntime.InferenceSession(
            bundle / "model.onnx", options, providers=["CPUExecutionProvider"]
        )

        def bare(observation: Any) -> None:
            inputs = {"input": observation[None]}
            for _ in range(EPISODE_STEPS):
                session.run(["output"], inputs)

        return bare
    config = {
        "relayrl": {"sinks": [{"name": "memory"}]},
        "files": {"sinks": [{"name": "arrow", "directory": f"{folder}/episodes"}]},
        "learner": our_config(WHOLE) | {"run": {"out": f"{folder}/live"}, "agent": {"learn": True}},
    }[side]
    agent = stack.enter_context(Agent(config, bundle))
    actor = agent.new_actor()

    def request(observation: Any) -> None:
        actor.request_action(observation)
        for _ in range(EPISODE_STEPS - 1):
            actor.request_action(observation, reward=1.0)
        actor.flag_last_action(1.0)

    return request


def main(name: str, side: str, threads: str) -> None:
    if name == "whole":
        TRAIN[side](WHOLE, int(threads) or None, lambda *_: None)
    elif name == "act":
        with contextlib.ExitStack() as stack:
            play, turns = episodes(side, stack), Turns(1000, 0.3)
            for done in itertools.count(EPISODE_STEPS, EPISODE_STEPS):
                play(np.float32([0.01, -0.02, 0.03, 0.04]))
                turns.tick(done)
    else:
        TRAIN[side](
            (RATES | GPU_RATES)[name], int(threads) or None, Turns((RATES | GPU_RATES)[name].warm_up).tick
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
