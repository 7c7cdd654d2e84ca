"""Stores what a release writes and answers, for the tests here to hold every later one to.

Run it from the root of a checkout of the release, after `make setup`:

    .venv/bin/python -m tests.release.record NAME

It writes tests/release/NAME, and refuses to replace a folder that exists.
"""

import argparse
import concurrent.futures
import contextlib
import importlib.util
import json
import multiprocessing
import os
import shutil
import subprocess
import sys
import tempfile
import threading
from importlib import metadata
from pathlib import Path

import attrs
import numpy as np
import tomli_w
from gymnasium import spaces

from relayrl_core import Agent, Context, Message, Spaces, Trajectory, read_trajectories
from tests.processes import free_port
from tests.release import stored, surface
from tests.release.frames import open_endpoint, read_frame, write_frame
from tests.release.internals import build_wire
from tests.release.record_runs import EXAMPLE_RUNS, RUNS, record_runs
from tests.release.record_waiting import record_decisions, record_queue
from tests.release.tasks import Noise

ENCRYPT = {"name": "encrypt", "key": {"env": stored.KEY_VARIABLE}}
FORMATS = ("float16", "bfloat16", "int8_symmetric", "int8_asymmetric")
CODECS = {
    "none": [],
    **{name: [{"name": name}] for name in ("lz4", "zstd", "checksum")},
    "encrypt": [ENCRYPT],
    **{name: [{"name": "quantize", "format": name}] for name in FORMATS},
    "all": [{"name": "quantize"}, {"name": "zstd"}, {"name": "checksum"}, ENCRYPT],
}


def trajectories():
    rng = np.random.default_rng(0)

    def floats(*shape):
        return rng.standard_normal(shape).astype(np.float32)

    def nested(*rows):
        return {"camera": rng.integers(256, size=(*rows, 2, 2), dtype=np.uint8), "arm": (floats(*rows, 2),)}

    kinds = [
        {"terminated": True, "final_observation": floats(2)},
        {"truncated": True, "final_observation": floats(2), "actions": floats(3, 2), "actor_id": "left arm"},
        {"masks": rng.random((3, 4)) < 0.7, "final_mask": np.ones(4, bool), "final_observation": floats(2)},
        {"observations": nested(3), "final_observation": nested(), "actions": (np.arange(3), floats(3, 1))},
        {
            "observations": np.float64([[np.nan], [np.inf], [0.1]]),
            "raw_actions": True,
            "actions": floats(3, 4),
        },
        {"observations": np.uint16([1, 2, 65535]), "first_step": 9},
        {"observations": rng.integers(256, size=(3, 4, 4, 3), dtype=np.uint8), "truncated": True},
        {
            "log_probs": -np.abs(floats(3)),
            "model_ids": np.array(["0123456789abcdef", "0123456789abcdef", "00000000000000ff"]),
            "tags": {"arm": "canary", "page": 'a "cart", \u00e9'},
            "agent": "scout_0",
            "carry": floats(4),
            "spaces_json": Spaces(spaces.Box(-9, 9, (2,)), spaces.Discrete(3)).text,
        },
    ]
    for index, kind in enumerate(kinds):
        usual = {
            "id": f"episode-{index}",
            "actor_id": "6f1c2b1e-0000-4000-8000-000000000001",
            "episode": index,
        }
        usual |= {"observations": floats(3, 2), "actions": np.int64([2, 0, 1]), "rewards": floats(3)}
        yield Trajectory(**usual | kind, versions=np.int64([0, 0, index]), timestamp=1_700_000_000 + index)


def record_files(target):
    sinks = {
        "csv": ("csv", {}),
        "arrow_single": ("arrow", {"trajectories_per_file": 1}),
        "arrow_packed": ("arrow", {"trajectories_per_file": 5}),
        # Five does not divide the count, so the last trajectories stay in the journal.
        "arrow_journal": ("arrow", {"trajectories_per_file": 5}),
    }
    for name, (kind, keys) in sinks.items():
        found, folder = stored.offer("sink", kind), target / "trajectories" / name
        sink = found.build(found.config(directory=folder, **keys), Context())
        for trajectory in trajectories():
            sink.write(trajectory)
            sink.flush()
        if name != "arrow_journal":
            sink.close()
        (folder / ".relayrl.lock").unlink(missing_ok=True)
        assert len(list(read_trajectories(folder))) == len(list(trajectories()))
    fields = [attrs.asdict(trajectory, recurse=False) for trajectory in trajectories()]
    stored.save(target / "expected" / "trajectories.npz", fields)


@contextlib.contextmanager
def overheard(service, tables, messages):
    """Runs a server, and yields an address that leads to it. The first message of each kind is kept.

    A batch with decisions, which makes a frame of version 2, is kept as "decisions".
    """
    inner, outer = (f"tcp://127.0.0.1:{free_port()}" for _ in range(2))
    Path("serve.toml").write_text(tomli_w.dumps(tables | {"transport": {"name": "zmq", "address": inner}}))
    server = subprocess.Popen([sys.executable, "-m", "relayrl_core", "serve", service, "serve.toml"])
    done = threading.Event()

    def keep(frame):
        with contextlib.suppress(AssertionError):
            message = read_frame(frame)
            assert write_frame(**message) == bytes(frame)
            if "process" in message["fields"]:
                message["fields"]["process"] = "host-1"  # In place of this machine's name.
            messages.setdefault("decisions" if "decisions" in message["fields"] else message["kind"], message)
        return frame

    def relay():
        with (
            open_endpoint("listen", service, outer) as front,
            open_endpoint("connect", service, inner) as back,
        ):
            peer = b""
            while not done.is_set():
                if received := front.receive(0.005):
                    peer = received[0]
                    back.send(keep(received[1]))
                if received := back.receive(0.005):
                    front.send(keep(received[1]), peer)

    (thread := threading.Thread(target=relay)).start()
    try:
        yield outer
    finally:
        done.set()
        thread.join()
        server.kill()
        server.wait()


def provoke(service, address, messages, frame, kind):
    """Sends `frame` until the server has answered with a message of `kind`."""
    with open_endpoint("connect", service, address) as endpoint:
        while kind not in messages:
            endpoint.send(frame)
            endpoint.receive(0.2)


def overhear_messages(target):
    messages, tables = {}, RUNS["ppo_masked"] | {"run": {"steps": 100_000, "out": "served"}}

    def changed(kind, arrays=None, **fields):
        return write_frame(kind, messages[kind]["fields"] | fields, arrays or {})

    def act(agent_table, address, until):
        transport, env = {"name": "zmq", "address": address}, Noise(masked=True)
        with Agent({"agent": agent_table, "transport": transport}) as agent:
            actor, seed = agent.new_actor(), 0
            while until not in messages:
                seen, info = env.reset(seed=(seed := seed + 1))
                actor.request_action(seen, mask=info["action_mask"])
                actor.flag_last_action(1.0)

    with overheard("training", tables, messages) as address:
        client = tables | {"transport": {"name": "zmq", "address": address}}
        Path("collect.toml").write_text(tomli_w.dumps(client))
        collector = subprocess.Popen([sys.executable, "-m", "relayrl_core", "collect", "collect.toml"])
        while "batch" not in messages:
            assert collector.poll() is None
            threading.Event().wait(0.05)
        collector.terminate()
        collector.wait()
        with Agent(
            {"agent": {"learn": True}, "env": tables["env"], "transport": client["transport"]}
        ) as agent:
            seen, info = Noise(masked=True).reset(seed=0)
            agent.decide(seen, "order-1", info["action_mask"], {"page": "cart"})
            agent.reward("order-1", 1.5)
        assert messages["decisions"]["fields"]["rewards"], "the reward went in a later frame, so record again"
        provoke("training", address, messages, changed("batch", number=10**6, acked=10**6 - 1), "refused")
        provoke("training", address, messages, changed("ping", ticket="0" * 24), "unknown")
        provoke("training", address, messages, b"nonsense", "unreadable")
    with overheard(
        "inference", {"agent": {"model": str(target / "runs" / "ppo_masked")}}, messages
    ) as address:
        act({"inference": "server", "deadline_seconds": 60}, address, "answer")
        provoke("inference", address, messages, changed("ask"), "error")
    messages["wait"] = {"kind": "wait", "fields": {"id": messages["ask"]["fields"]["id"]}, "arrays": {}}
    messages["figures"] = {"kind": "figures", "fields": {"steps": 32, "value_loss": 0.25}, "arrays": {}}
    return messages


def record_frames(target):
    messages = overhear_messages(target)
    for name, codecs in CODECS.items():
        wire, frames = build_wire(codecs), {}
        # Only a batch has enough observations for the formats to differ.
        for kind in ["batch"] if name in FORMATS else messages:
            frame = wire.encode(Message(**messages[kind]))
            read = attrs.asdict(wire.decode(frame), recurse=False)
            frames[kind] = {"frame": np.frombuffer(frame, np.uint8)}
            if name in (*FORMATS, "all") and kind in ("batch", "decisions", "ask"):
                frames[kind]["arrays"] = read["arrays"]
        stored.save(target / "frames" / f"{name}.npz", {"codecs": codecs, "frames": frames})


def record_surface(checkout, target):
    docs = checkout / "docs"
    listed = surface.listed_members((docs / "api.md").read_text())
    run = target / "runs" / "ppo_masked"
    described = {
        "members": listed,
        "names": surface.describe_names(listed),
        "commands": surface.describe_commands(),
        "keys": surface.describe_keys(),
        "offers": stored.answer("plugins"),
        "extras": metadata.metadata("relayrl-core").get_all("Provides-Extra"),
        "answers": {
            "train": list(stored.answer("train", shutil.copytree(run, "copy") + "/config.toml", "--resume")),
            "eval": list(stored.answer("eval", run)),
            "inspect": list(stored.answer("inspect", run)),
        },
    }
    lines = [
        f' "{part}": {{\n'
        + ",\n".join(f"  {json.dumps(k)}: {json.dumps(v)}" for k, v in value.items())
        + "\n }"
        if isinstance(value, dict)
        else f' "{part}": {json.dumps(value)}'
        for part, value in described.items()
    ]
    (target / "surface.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")


def copy_examples(checkout, target):
    for name in stored.EXAMPLES:
        source = checkout / "examples" / name
        shutil.copytree(
            source, target / "examples" / name, ignore=shutil.ignore_patterns("__pycache__", ".*")
        )


def check_imports(checkout):
    """An editable install of another checkout would otherwise be recorded in this one's name."""
    for package in (checkout / "relayrl_core", *checkout.glob("plugins/*/relayrl_*")):
        origin = Path(importlib.util.find_spec(package.name).origin)
        assert origin.parent.samefile(package), f"{origin} is not this checkout's. Set PYTHONPATH."


def record_examples(target, site):
    """In a process of their own, since an installed example takes the name `dqn` from RelayRL's."""
    sys.dont_write_bytecode = True
    sys.path += map(str, stored.examples_on_path(target, site))
    record_runs(EXAMPLE_RUNS, target)


def main(target):
    checkout = target.parents[2]
    check_imports(checkout)
    target.mkdir()
    copy_examples(checkout, target)
    path = os.pathsep.join(filter(None, [str(checkout), os.environ.get("PYTHONPATH")]))
    os.environ |= {stored.KEY_VARIABLE: stored.KEY, "PYTHONPATH": path}
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        record_runs(RUNS, target)
        with concurrent.futures.ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            pool.submit(record_examples, target, Path(scratch, "site")).result()
        record_files(target)
        record_queue(target / "runs" / "ppo_masked", target)
        record_decisions(target / "runs" / "ppo_masked", target)
        record_frames(target)
        record_surface(checkout, target)
    for file in filter(Path.is_file, target.rglob("*")):
        data = repr(stored.load(file)).encode() if file.suffix == ".npz" else file.read_bytes()
        places = (checkout, sys.prefix, scratch)
        assert not any(os.fsencode(place) in data for place in places), f"{file} names a folder"


if __name__ == "__main__":
    sys.dont_write_bytecode = True
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("name", help="the folder's name: the release's version, or else its commit")
    main(Path(__file__).resolve().with_name(parser.parse_args().name))
