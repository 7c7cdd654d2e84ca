"""A release's frames decode whole through every codec, and the present servers answer its clients."""

import contextlib
import shutil

import attrs
import numpy as np
import pytest

from relayrl_core import Message, read_trajectories
from tests.links import started
from tests.processes import free_port, wait_for, write_config
from tests.release import stored
from tests.release.frames import open_endpoint, read_frame, write_frame
from tests.release.internals import build_wire


def released_messages(release):
    frames = stored.load(release / "frames" / "none.npz")["frames"]
    return {kind: read_frame(each["frame"]) for kind, each in frames.items()}


@pytest.mark.parametrize("file", stored.each("frames/*.npz"))
def test_every_kind_of_frame_decodes_whole_and_is_written_alike_but_for_its_version(file, monkeypatch):
    monkeypatch.setenv(stored.KEY_VARIABLE, stored.KEY)
    recorded, messages = stored.load(file), released_messages(file.parents[1])
    wire = build_wire(recorded["codecs"])
    for kind, each in recorded["frames"].items():
        frame, message = each["frame"].tobytes(), messages[kind]
        written = wire.encode(Message(**message))
        # Quantised observations are rounded, so what the release made of them is stored too.
        expected = message | {"arrays": each.get("arrays", message["arrays"])}
        for decoded in map(wire.decode, (frame, written)):
            stored.assert_holds(attrs.asdict(decoded, recurse=False), expected, where=kind)
        # Encryption is salted, and a compressor may improve.
        repeats = not {"encrypt", "lz4", "zstd"} & {codec["name"] for codec in recorded["codecs"]}
        frame = frame[:3] + b"\x02" + frame[4:]
        assert written == frame if repeats else written[: 5 + frame[4]] == frame[: 5 + frame[4]], kind


@contextlib.contextmanager
def served(service, tables, messages, folder, *flags):
    """Yields a function that says what the release's client said, with some fields changed, until it is answered."""
    address = f"tcp://127.0.0.1:{free_port()}"
    config = write_config(folder / "serve.toml", tables | {"transport": {"name": "zmq", "address": address}})

    def say(kind, wanted, when=bool, **fields):
        def answer():
            endpoint.send(write_frame(kind, messages[kind]["fields"] | fields, messages[kind]["arrays"]))
            while received := endpoint.receive(0.1):
                if (message := read_frame(received[1]))["kind"] == wanted and when(message["fields"]):
                    return message
            assert server.poll() is None, (folder / "log").read_text()
            return None

        message = wait_for(answer)
        types = [
            {key: type(value) for key, value in m["fields"].items() if value is not None}
            for m in (message, messages[wanted])
        ]
        stored.assert_holds(*types, where=wanted)
        return message

    with (
        started("serve", service, config, *flags, log=folder / "log") as server,
        open_endpoint("connect", service, address) as endpoint,
    ):
        yield say


@pytest.mark.slow
@pytest.mark.parametrize("run", stored.each("runs/ppo_masked"))
def test_a_released_client_gets_its_model_and_has_its_batch_stored(run, tmp_path):
    messages = released_messages(run.parents[1])
    shutil.copytree(run, tmp_path / "run")
    sinks = [{"name": "csv", "directory": "episodes"}]
    tables = stored.read_config(run) | {"run": {"steps": 10_000, "out": "run"}, "sinks": sinks}
    with served("training", tables, messages, tmp_path, "--resume") as say:
        ticket = say("hello", "status")["fields"]["ticket"]
        model = say("ping", "model", ticket=ticket, want=True)
        say("batch", "status", lambda fields: fields["ack"] == 1, ticket=ticket)
        say("ping", "unknown")
    released = messages["model"]["fields"]["metadata"]["default"]
    stored.assert_holds(model["fields"]["metadata"]["default"], released)
    pieces, sent = list(read_trajectories(tmp_path / "episodes")), messages["batch"]["arrays"]
    for name in ("observations/", "actions/", "masks", "rewards", "versions"):
        stored.assert_holds(np.concatenate([getattr(p, name.rstrip("/")) for p in pieces]), sent[f"0/{name}"])


@pytest.mark.slow
@pytest.mark.parametrize("run", stored.each("runs/ppo_masked"))
def test_a_released_client_gets_the_same_answers_from_the_inference_server(run, tmp_path):
    messages = released_messages(run.parents[1])
    with served("inference", {"agent": {"model": str(run)}}, messages, tmp_path) as say:
        description = say("describe", "description")
        form = description["fields"]["form"]
        answer = say("ask", "answer", form=form)
    released = messages["description"]
    stored.assert_holds(description, released | {"fields": released["fields"] | {"form": form}}, 1e-5)
    stored.assert_holds(answer, messages["answer"], 1e-5)
