import contextlib
import heapq
import itertools
import random

import pytest
from gymnasium import spaces

from relayrl_core import FrameError, Message, Spaces, Task, Wire
from relayrl_core.builtin.live.link.payloads import Schema, experience_message
from relayrl_core.builtin.live.link.receiver import Receiver
from relayrl_core.builtin.live.link.sender import HEARTBEAT_SECONDS, Terms
from tests.links import experience, new_sender

SPACES = Spaces(spaces.Box(-1, 1, (2,)), spaces.Discrete(2))
WIRE = Wire()


def new_receiver():
    return Receiver(Task({"agent": SPACES}).to_json(), {"default": Schema(SPACES, 0)}, lambda _: None)


def terms(run="run", version=0):
    return Terms(
        run=run,
        version=version,
        on_policy=True,
        steps=8,
        ahead=1,
        draining=False,
        progress=0.0,
        untrained=False,
        counts={},
        lineage="run",
        own_steps=0,
        pool=[],
        seed_refusal="",
        limit=WIRE.limit,
    )


def greeted():
    sender, receiver = new_sender(SPACES), new_receiver()
    receiver.receive(b"", hello := sender.outgoing(0)[0], 0)
    ((_, status),) = receiver.answers(terms())
    sender.receive(status, 0)
    return sender, receiver, hello


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(20))
def test_each_batch_is_stored_once_however_messages_are_lost_repeated_delayed_and_reordered(seed):
    """The server also crashes, and loses what it had not flushed. Its store, like a file sink, keeps an id once."""
    chance, network, order = random.Random(seed), [], itertools.count()
    senders = {name.encode(): new_sender(SPACES, name) for name in "abc"}
    waiting = {peer: list(range(40)) for peer in senders}
    receiver, run, version = new_receiver(), 0, 0
    delivered, unflushed, stored, held = [], [], {}, {}

    def post(target, peer, message):
        for _ in range(chance.choice([0, 1, 1, 1, 2])):
            delay = chance.expovariate(100) if chance.random() < 0.9 else chance.uniform(0, 3)
            heapq.heappush(network, (now + delay, next(order), target, peer, WIRE.encode(message)))

    for tick in range(100_000):
        now = tick / 100
        for peer, sender in senders.items():
            if waiting[peer] and sender.has_room and chance.random() < 0.2:
                sender.add(experience_message(experience(SPACES, episode=waiting[peer].pop(0))))
            for message in sender.outgoing(now):
                post("server", peer, message)
        while network and network[0][0] <= now:
            _, _, target, peer, frame = heapq.heappop(network)
            message = WIRE.decode(frame)
            if target == "client" and senders[peer].receive(message, now):
                held[peer] = (message.fields["run"], message.fields["version"])
            elif target == "server" and (got := receiver.receive(peer, message, now)):
                unflushed.append((peer, int(got.batches["default"].episodes[0])))
                delivered.append((run, *unflushed[-1]))
                version += 1
        if run < 3 and unflushed and chance.random() < 0.03:
            receiver, run, version, unflushed = new_receiver(), run + 1, 0, []
        elif chance.random() < 0.5:
            stored |= dict.fromkeys(unflushed)
            unflushed = []
            for peer, message in receiver.answers(terms(str(run), version)):
                post("client", peer, message or Message("model", {"run": str(run), "version": version}))
        assert all((peer, sender.acked - 1) in stored for peer, sender in senders.items() if sender.acked)
        if all(
            sender.acked == 40 and held.get(peer) == (str(run), version) for peer, sender in senders.items()
        ):
            break
    else:
        pytest.fail("the link never settled")
    assert run > 0
    assert len(delivered) == len(set(delivered))
    assert all([episode for who, episode in stored if who == peer] == list(range(40)) for peer in senders)


def test_a_silent_learner_gets_pings_at_a_capped_backoff_and_no_repeats():
    sender, _, _ = greeted()
    sender.add(experience_message(experience(SPACES)))
    sent = [(tick / 100, message.kind) for tick in range(1000) for message in sender.outgoing(tick / 100)]
    gaps = [b - a for (a, _), (b, _) in itertools.pairwise(each for each in sent if each[1] == "ping")]
    assert [kind for _, kind in sent].count("batch") == 1
    assert gaps[0] < HEARTBEAT_SECONDS / 2
    assert max(gaps) == pytest.approx(HEARTBEAT_SECONDS, abs=0.02)


def test_a_recorded_conversation_is_worthless_to_a_restarted_server():
    sender, receiver, hello = greeted()
    sender.add(experience_message(experience(SPACES)))
    batch = sender.outgoing(0)[0]
    assert receiver.receive(b"", batch, 0).steps == 3
    assert receiver.receive(b"", batch, 0) is None
    restarted = new_receiver()
    assert [restarted.receive(b"", message, 0) for message in (hello, batch)] == [None, None]


def test_the_handshake_refuses_other_spaces():
    (hello,) = new_sender(Spaces(spaces.Box(-1, 1, (3,)), spaces.Discrete(2))).outgoing(0)
    with pytest.raises(FrameError, match="spaces differ"):
        new_receiver().receive(b"", hello, 0)


@pytest.mark.parametrize("terminated", [True, False])
def test_only_a_terminal_observation_may_lie_outside_its_space(terminated):
    discrete = Spaces(spaces.Discrete(4), spaces.Discrete(2))
    arrays = experience_message(experience(discrete)).arrays
    arrays["0/final_observations/"][:], arrays["0/terminated"][:] = 4, terminated
    with contextlib.nullcontext() if terminated else pytest.raises(FrameError, match="outside"):
        assert len(Schema(discrete, 0).read(arrays, "0/")) == 3
