"""Real experience, and a client driven by hand, for the tests of the link."""

import contextlib
import time

import numpy as np

from relayrl_core import Batch, Experience, Task
from relayrl_core.builtin.live.link.payloads import experience_message
from relayrl_core.builtin.live.link.sender import Sender
from tests.forks import start_python
from tests.processes import COMMAND, environment


def experience(spaces, steps=3, reward=1.0, episode=0):
    """One terminated episode of zeros, in a space with one discrete action."""
    batch = Batch(
        spaces=spaces,
        observations=spaces.observations.zeros(steps),
        actions=spaces.actions.zeros(steps),
        samples=np.zeros((steps, 1), np.float32),
        log_probs=np.full(steps, -0.7, np.float32),
        rewards=np.full(steps, reward, np.float32),
        versions=np.zeros(steps, np.int64),
        lengths=np.array([steps]),
        terminated=np.array([True]),
        truncated=np.array([False]),
        observed=np.array([True]),
        final_observations=spaces.observations.zeros(1),
        actor_ids=np.zeros((1, 16), np.uint8),
        stream_ids=np.zeros((1, 16), np.uint8),
        episodes=np.array([episode]),
        first_steps=np.array([0]),
    )
    return Experience({"default": batch}, steps, [1.0])


def new_sender(spaces, name="tester", paced=False):
    return Sender(name, {"task": Task({"agent": spaces}).to_json(), "paced": paced})


def enqueue(sender, sent):
    """`converse` then sends this experience."""
    sender.add(experience_message(sent))


def converse(sender, endpoint, wire, until, seconds=90):
    """Drives `sender` until `until(message)` is true of an answer, and returns that answer."""
    deadline = time.monotonic() + seconds
    while (now := time.monotonic()) < deadline:
        for message in sender.outgoing(now):
            endpoint.send(wire.encode(message))
        if received := endpoint.receive(0.05):
            message = wire.decode(received[1])
            if message.kind in ("status", "unknown", "model"):
                sender.receive(message, now)
            if until(message):
                return message
    raise AssertionError("the answer never came")


@contextlib.contextmanager
def started(*arguments, log, env=None):
    """Runs a command with its standard error in the file `log`, and kills it if the block leaves it running."""
    with log.open("a") as errors:
        process = start_python(*COMMAND[1:], *arguments, "--json", stderr=errors, env=env or environment())
    with process:
        try:
            yield process
        finally:
            process.kill()
