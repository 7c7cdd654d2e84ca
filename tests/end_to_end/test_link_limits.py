"""What each side of the link refuses, forgets or holds back."""

import attrs
import numpy as np
import pytest
from gymnasium import spaces

from relayrl_core import Context, FrameError, Message, ModelError, Spaces, Task, load_model, train
from relayrl_core.builtin.live.link.payloads import (
    Schema,
    experience_message,
    model_message,
    read_experience,
    read_models,
)
from relayrl_core.builtin.live.link.receiver import SILENCE_SECONDS, Receiver
from relayrl_core.builtin.live.link.sender import Terms
from tests.links import experience, new_sender
from tests.release.internals import build_wire
from tests.tasks import small_run

SPACES = Spaces(spaces.Box(-1, 1, (2,)), spaces.Discrete(2))
SCHEMAS = {"default": Schema(SPACES, 0)}
TERMS = Terms(
    run="run",
    version=0,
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
    limit=1 << 20,
)


@pytest.fixture
def receiver():
    return Receiver(Task({"agent": SPACES}).to_json(), SCHEMAS, lambda _: None)


def status_for(sender, receiver, now=0):
    for message in sender.outgoing(now):
        receiver.receive(b"", message, now)
    return [message for _, message in receiver.answers(TERMS) if message][-1]


def changed(message, **fields):
    return attrs.evolve(message, fields=message.fields | fields)


@pytest.fixture
def sender(receiver):
    sender = new_sender(SPACES)
    sender.receive(status_for(sender, receiver), 0)
    return sender


def test_a_sender_has_room_for_sixteen_batches_until_they_are_acknowledged(sender, receiver):
    room = []
    for _ in range(16):
        sender.add(experience_message(experience(SPACES)))
        room.append(sender.has_room)
    assert room == [True] * 15 + [False]
    sender.receive(status_for(sender, receiver), 0)
    assert (sender.has_room, sender.acked) == (True, 16)


def test_a_status_for_another_sender_or_for_unsent_batches_acknowledges_nothing(sender, receiver):
    sender.add(experience_message(experience(SPACES)))
    status = status_for(sender, receiver)
    sender.receive(changed(status, sender="another"), 0)
    with pytest.raises(FrameError, match="never sent"):
        sender.receive(changed(status, ack=2), 0)
    assert (sender.acked, sender.unacked) == (0, 1)


def test_a_late_or_repeated_model_never_replaces_a_newer_one(sender):
    offers = [("run", 3), ("run", 3), ("run", 2), ("earlier", 9), ("run", 4)]
    taken = [sender.receive(Message("model", {"run": run, "version": n}), 0) for run, n in offers]
    assert taken == [True, False, False, False, True]


def test_a_silent_sender_is_no_longer_waited_for(sender, receiver):
    receiver.sweep(SILENCE_SECONDS - 0.1)
    assert len(receiver.present) == 1
    receiver.sweep(SILENCE_SECONDS + 0.1)
    assert len(receiver.present) == 0


def test_a_senders_name_is_bounded(receiver):
    status_for(new_sender(SPACES, "n" * 64), receiver)
    with pytest.raises(FrameError, match="too long"):
        status_for(new_sender(SPACES, "n" * 65), receiver)


def test_a_batch_with_a_mask_that_allows_nothing_is_refused():
    message = experience_message(experience(SPACES))
    message.arrays |= {"0/masks": np.ones((3, 2), bool), "0/final_masks": np.zeros((1, 2), bool)}
    assert read_experience(message, SCHEMAS).steps == 3
    message.arrays["0/masks"][1] = False
    with pytest.raises(FrameError, match="allows nothing"):
        read_experience(message, SCHEMAS)


def test_a_model_from_the_network_names_no_code(tmp_path):
    model = load_model(train(small_run(4), tmp_path).model)
    message = model_message({"default": model}, "run", 1)
    assert model.metadata.meaning.origin["env"]["id"] == "CartPole-v1"
    assert read_models(message)["default"].metadata.meaning.origin == {}
    message.fields["metadata"]["default"] |= {"model_type": "pt", "model_file": "model.pt"}
    with pytest.raises(ModelError, match="must be ONNX"):
        read_models(message)


def test_quantised_arrays_count_against_the_limit_at_their_full_size():
    codecs, sent = [{"name": "quantize", "format": "int8_symmetric"}], np.ones((1000, 4), np.float32)
    frame = build_wire(codecs).encode(Message("batch", {}, {"observations": sent}))
    assert build_wire(codecs, Context(frame_limit=sent.nbytes)).decode(frame).arrays["observations"].all()
    with pytest.raises(FrameError, match="arrays would be over the limit"):
        build_wire(codecs, Context(frame_limit=sent.nbytes - 1)).decode(frame)
