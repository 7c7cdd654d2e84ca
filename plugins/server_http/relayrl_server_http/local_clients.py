"""What the two routes do for clients that act locally. All of it runs on the event loop's one thread."""

import asyncio
import collections
import contextlib
import json
import time
from typing import Any

from fastapi import HTTPException

from relayrl_core import InputError, ModelError, Policy, ServedAgent
from relayrl_server_http import bodies
from relayrl_server_http.config import HttpConfig
from relayrl_server_http.policy_data import describe_policy, name_model
from relayrl_server_http.uploaded_steps import read_steps

LONGEST_WAIT = 60.0
_MOST_STEPS, _KNOWN_POLICIES = 10_000, 8
_SECONDS_FOR_THE_LEARNER, _SECONDS_BETWEEN_LOOKS = 1.0, 0.001


class LocalClients:
    def __init__(self, agent: ServedAgent, config: HttpConfig) -> None:
        self._agent, self._config = agent, config
        self._learns = agent.get_config()["agent"]["learn"]
        self._known: collections.OrderedDict[tuple[str, int], Policy] = collections.OrderedDict()
        """The last few policies that clients have got, by model and version."""
        self._described: tuple[str, bytes] = ("", b"")
        """The last one's ETag and JSON."""
        self._announced, self._changed, self._closing = agent.policy, asyncio.Event(), False

    def _present(self) -> Policy:
        if (policy := self._agent.policy) is None:
            raise HTTPException(404, "The model is on the inference server.")
        if policy.spaces.observations.candidates:
            raise HTTPException(
                501, "Clients cannot choose among candidates locally. Use POST /v1/decisions."
            )
        return policy

    @property
    def _most_steps(self) -> int:
        return min(self._agent.most_steps or _MOST_STEPS, _MOST_STEPS)

    def _tag(self, policy: Policy) -> str:
        """It covers the settings too, since a server may come back from a restart with others."""
        settings = f"{self._learns:d}-{self._most_steps}-{self._config.max_body_kilobytes}"
        return f'"{name_model(policy)}-{policy.version}-{settings}"'

    def announce(self) -> None:
        """Wakes the requests that wait for a newer policy, if there is one."""
        if (policy := self._agent.policy) is not self._announced:
            self._changed.set()
            self._announced, self._changed = policy, asyncio.Event()

    def close(self) -> None:
        """Answers the requests that wait, so that they do not hold up the server's end."""
        self._closing = True
        self._changed.set()

    async def policy(self, held: str, seconds: float) -> tuple[str, bytes | None]:
        """The ETag and the JSON. If the client still `held` that tag after so many seconds, there is no JSON."""
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                while self._tag(self._present()) in held and not self._closing:
                    await self._changed.wait()
        if (tag := self._tag(policy := self._present())) in held:
            return tag, None
        if self._described[0] != tag:
            try:
                described = describe_policy(policy)
            except ModelError as cause:
                raise HTTPException(501, str(cause)) from cause
            limits = {"max_steps": self._most_steps, "max_bytes": self._config.max_body_kilobytes << 10}
            self._described = tag, json.dumps({**described, "explore": self._learns, **limits}).encode()
            self._remember(policy)
        return self._described

    def _remember(self, policy: Policy) -> None:
        self._known[name_model(policy), policy.version] = policy
        if len(self._known) > _KNOWN_POLICIES:
            self._known.popitem(last=False)

    async def add_steps(self, body: bodies.Steps) -> dict[str, Any]:
        """The answer waits a moment for the learner, so a client that waits for it does not outrun the learner."""
        policy = self._present()
        if not policy.knows_spaces:
            raise HTTPException(501, "The model is from another tool, so clients cannot act with it locally.")
        if (steps := sum(len(each.rewards) for each in body.trajectories)) > self._most_steps:
            raise HTTPException(
                413, f"trajectories: they have {steps} steps, over max_steps, {self._most_steps}."
            )
        parts = read_steps(body, policy, {**self._known, (name_model(policy), policy.version): policy})
        try:
            caught_up = self._agent.add_steps(body.client, body.number, parts)
        except InputError as cause:
            raise InputError(f"trajectories: {cause}.") from cause
        deadline = time.monotonic() + _SECONDS_FOR_THE_LEARNER
        while (
            not (caught_up() or self._agent.learning_fault or self._closing) and time.monotonic() < deadline
        ):
            await asyncio.sleep(_SECONDS_BETWEEN_LOOKS)
        self.announce()
        return {"version": self._present().version}
