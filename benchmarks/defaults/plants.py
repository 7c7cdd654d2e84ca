"""Small control problems in physical units, each with a controller written by hand to compare with.

Nothing here is scaled for a neural network: the readings are kelvins, pascals and radians a second, and the
rewards are costs in money or squared errors. `python -m benchmarks.defaults.plants` scores the controllers.
"""

import math
from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Discrete

from benchmarks.defaults.scoring import mean_return
from benchmarks.slices import print_row


def _box(low: list[float], high: list[float]) -> Box:
    return Box(np.array(low, np.float32), np.array(high, np.float32))


class Plant(gymnasium.Env):
    """A subclass gives `start`, `advance`, `readings` and `controller`. An episode lasts `length` steps."""

    length: int

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        self.start()
        return np.array(self.readings(), np.float32), {}

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict]:
        reward = self.advance(action)
        return np.array(self.readings(), np.float32), float(reward), False, False, {}


class Boiler(Plant):
    """Hold a tank of water at a set temperature, against a varying draw. The heater itself warms up slowly."""

    length = 240
    observation_space = _box([273, 273, 273, 0], [400, 600, 400, 1e-4])
    action_space = _box([0], [12_000])  # Watts.

    def start(self) -> None:
        self.water = self.element = self.np_random.uniform(305, 335)
        self.wanted = self.np_random.uniform(318, 333)
        self.draw = self.np_random.uniform(5e-6, 3e-5)  # Cubic metres a second.

    def readings(self) -> list[float]:
        return [self.water, self.element, self.wanted, self.draw]

    def advance(self, action: Any) -> float:
        seconds, passed = 15.0, 300 * (self.element - self.water)
        self.element += seconds * (float(action[0]) - passed) / 15_000
        self.water += seconds * (passed - 4.18e6 * self.draw * (self.water - 288)) / 200_000
        self.draw = min(max(self.draw + self.np_random.normal(0, 5e-7), 5e-6), 3e-5)
        return -abs(self.water - self.wanted)

    @staticmethod
    def controller(observation: np.ndarray) -> Any:
        water, element, wanted, draw = observation
        needed = 4.18e6 * draw * (wanted - 288)
        stored = 0.075 * (element - water - needed / 300)
        return np.clip([needed + 5000 * (wanted - water - stored)], 0, 12_000)


class Servo(Plant):
    """Move a stage of two kilograms to a mark some millimetres away. The cost is in square metres."""

    length = 100
    observation_space = _box([-0.1, -5, -0.1], [0.1, 5, 0.1])
    action_space = _box([-8], [8])  # Newtons.

    def start(self) -> None:
        self.position, self.mark = self.np_random.uniform(-0.005, 0.005, 2)
        self.speed = 0.0

    def readings(self) -> list[float]:
        return [self.position, self.speed, self.mark]

    def advance(self, action: Any) -> float:
        seconds = 0.005
        self.speed += seconds * (float(action[0]) - 6 * self.speed - 200 * self.position) / 2
        self.position += seconds * self.speed
        return -((self.position - self.mark) ** 2)

    @staticmethod
    def controller(observation: np.ndarray) -> Any:
        position, speed, mark = observation
        return np.clip([200 * mark + 8000 * (mark - position) - 200 * speed], -8, 8)


class Tanks(Plant):
    """Two pumps fill two joined tanks. Hold the pressure at the foot of each at its own set point."""

    length = 200
    observation_space = _box([1e5] * 4, [1.3e5] * 4)
    action_space = _box([0, 0], [4e-3, 4e-3])  # Cubic metres a second.
    _AIR, _PER_METRE = 101_325, 9810

    def start(self) -> None:
        self.levels = self.np_random.uniform(0.2, 1.8, 2).tolist()
        first = self.np_random.uniform(0.7, 1.4)
        self.wanted = [first, first + self.np_random.uniform(-0.3, 0.3)]

    def readings(self) -> list[float]:
        return [self._AIR + self._PER_METRE * level for level in self.levels + self.wanted]

    @staticmethod
    def _outflows(first: float, second: float) -> tuple[float, float]:
        across = 1e-3 * (first - second)
        return 1.5e-3 * math.sqrt(first) + across, 1.5e-3 * math.sqrt(second) - across

    def advance(self, action: Any) -> float:
        seconds, area = 5.0, 0.25
        self.levels = [
            min(max(level + seconds * (float(pumped) - lost) / area, 0), 2.5)
            for level, pumped, lost in zip(self.levels, action, self._outflows(*self.levels), strict=True)
        ]
        errors = (level - wanted for level, wanted in zip(self.levels, self.wanted, strict=True))
        return -sum((self._PER_METRE * error) ** 2 for error in errors)

    @classmethod
    def controller(cls, observation: np.ndarray) -> Any:
        levels, wanted = ((observation - cls._AIR) / cls._PER_METRE).reshape(2, 2)
        return np.clip(np.array(cls._outflows(*wanted)) + 0.03 * (wanted - levels), 0, 4e-3)


class Warehouse(Plant):
    """Order up to seven pallets a day. They come two days later. The reward is the day's profit, in cents."""

    length = 120
    observation_space = _box([0, 0, 0, 0], [20_000, 3500, 3500, 3000])
    action_space = Discrete(8)
    _PALLET = 500

    def start(self) -> None:
        self.stock, self.coming = self.np_random.uniform(0, 4000), [0.0, 0.0]
        self.usual_demand = self.np_random.uniform(800, 2200)

    def readings(self) -> list[float]:
        return [self.stock, *self.coming, self.usual_demand]

    def advance(self, action: Any) -> float:
        ordered = self._PALLET * float(action)
        self.stock = min(self.stock + self.coming[0], 20_000)
        self.coming = [self.coming[1], ordered]
        sold = min(self.stock, max(self.usual_demand * self.np_random.normal(1, 0.25), 0))
        self.stock -= sold
        return 500 * sold - 300 * ordered - 25 * self.stock

    @classmethod
    def controller(cls, observation: np.ndarray) -> Any:
        *held, usual_demand = observation
        return int(np.clip(round((3.5 * usual_demand - sum(held)) / cls._PALLET), 0, 7))


PLANTS = {f"{plant.__name__}-v0": plant for plant in (Boiler, Servo, Tanks, Warehouse)}
for _name, _plant in PLANTS.items():
    gymnasium.register(_name, _plant, max_episode_steps=_plant.length)


def main() -> None:
    print_row("Plant", "Random actions", "Controller", heading=True)
    for name, plant in PLANTS.items():
        plant.action_space.seed(0)
        policies = (lambda _, space=plant.action_space: space.sample()), plant.controller
        scores = (mean_return(name, lambda seen, act=act: [*map(act, seen)], 50) for act in policies)
        print_row(name, *(f"{score:.4g}" for score in scores))


if __name__ == "__main__":
    main()
