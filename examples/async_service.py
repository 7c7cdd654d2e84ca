"""An asyncio service that answers many players with one model call. Run: python examples/async_service.py MODEL

MODEL is a CartPole bundle, such as runs/demo/model after `make demo`.
"""

import asyncio
import sys
from typing import Any

import gymnasium

from relayrl_core import Actor, Agent


class Service:
    """Gathers the requests of one turn of the event loop, and serves them together."""

    def __init__(self, agent: Agent) -> None:
        self.agent = agent
        self.waiting: list[tuple[Actor, Any, float, asyncio.Future[Any]]] = []
        self.requests = self.calls = 0

    async def act(self, actor: Actor, observation: Any, reward: float) -> Any:
        loop = asyncio.get_running_loop()
        if not self.waiting:
            loop.call_soon(self.serve)
        self.waiting.append((actor, observation, reward, future := loop.create_future()))
        return await future

    def serve(self) -> None:
        actors, observations, rewards, futures = map(list, zip(*self.waiting, strict=True))
        self.waiting, self.requests, self.calls = [], self.requests + len(actors), self.calls + 1
        try:
            actions = self.agent.request_actions(actors, observations, rewards=rewards)
        except Exception as error:
            for future in futures:
                future.set_exception(error)
        else:
            for future, action in zip(futures, actions, strict=True):
                future.set_result(action.value)


async def player(service: Service, seed: int) -> None:
    actor, env = service.agent.new_actor(), gymnasium.make("CartPole-v1")
    observation, _ = env.reset(seed=seed)
    reward, terminated, truncated = 0.0, False, False
    while not (terminated or truncated):
        observation, earned, terminated, truncated, _ = env.step(
            await service.act(actor, observation, reward)
        )
        reward = float(earned)
    actor.flag_last_action(reward, truncated=not terminated, final_observation=observation)
    service.agent.remove_actor(actor)


async def main(model: str) -> None:
    with Agent({"agent": {"model_mode": "shared"}, "sinks": [{"name": "memory"}]}, model=model) as agent:
        service = Service(agent)
        await asyncio.gather(*(player(service, seed) for seed in range(50)))
        episodes = sum(map(len, agent.get_trajectory_memory().values()))
        print(f"{episodes} episodes, {service.requests} requests, {service.calls} model calls")


asyncio.run(main(sys.argv[1]))
