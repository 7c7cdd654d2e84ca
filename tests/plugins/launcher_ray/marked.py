"""CartPole that leaves a mark where it is stepped."""

import os
from pathlib import Path

import gymnasium
import ray


class Marked(gymnasium.Wrapper):
    def __init__(self, folder, fault=""):
        super().__init__(gymnasium.make("CartPole-v1"))
        self.mark, self.fault, self.stepped = Path(folder) / f"{os.getpid()}.node", fault, False

    def step(self, action):
        if not self.stepped:
            self.stepped = True
            print("noise from the environment", flush=True)
            self.mark.write_text(ray.get_runtime_context().get_node_id())
        if self.fault == "raise":
            raise ZeroDivisionError("the pole is gone")
        if self.fault == "exit":
            os._exit(3)
        return super().step(action)

    def close(self):
        if self.stepped:
            self.mark.with_suffix(".closed").touch()
