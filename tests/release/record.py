"""Stores what a release writes and answers, for the tests here to hold every later one to.

Run it from the root of a checkout of the release, after `make setup`, with this folder copied in if the
release lacks it:

    .venv/bin/python -m tests.release.record

It writes tests/release/VERSION, and refuses to replace a folder that exists.
"""

import contextlib
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import threading
from importlib import metadata
from pathlib import Path
from unittest import mock

import attrs
import numpy as np
import tomli_w

from relayrl_core import Agent, Context, Message, Trajectory, load_model, read_trajectories, train
from tests.processes import free_port
from tests.release import stored, surface
from tests.release.frames import open_endpoint, read_frame, write_frame
from tests.release.internals import build_wire
from tests.release.tasks import Noise, Team

NORMALIZED = {"normalize_observations": True, "normalize_rewards": True}
OWN = {"encoder": "tests.release.networks:Scaled", "encoder_kwargs": {"width": 4}}
PPO = {"n_steps": 16, "batch_size": 1024, "n_epochs": 3, "learning_rate": 0.01, "ent_coef": 0.01}
# The replay is smaller than the run, so it has wrapped around.
SAC = {"train_freq": 4, "batch_size": 16, "learning_starts": 16, "buffer_size": 100, "learning_rate": 0.01}
DQN = {"train_freq": 4, "gradient_steps": 1, "learning_starts": 16, "buffer_size": 100, "hidden": [6]}
ENCRYPT = {"name": "encrypt", "key": {"env": stored.KEY_VARIABLE}}
FORMATS = ("float16", "bfloat16", "int8_symmetric", "int8_asymmetric")
CODECS = {
    "none": [],
    **{name: [{"name": name}] for name in ("lz4", "zstd", "checksum")},
    "encrypt": [ENCRYPT],
    **{name: [{"name": "quantize", "format": name}] for name in FORMATS},
    "all": [{"name": "quantize"}, {"name": "zstd"}, {"name": "checksum"}, ENCRYPT],
}


def config(name, kwargs, network=None, **keys):
    env = {"id": "tests.release.tasks:Noise", "kwargs": kwargs}
    if kwargs is None:
        env = {"name": "pettingzoo", "id": "tests.release.tasks:Team"}
    if name not in stored.EXAMPLES:
        keys = (SAC if name == "sac" else PPO) | keys | {"network": {"hidden": [6, 5]} | (network or {})}
    return {"run": {"steps": 128, "seed": 1}, "env": env | {"count": 2}, "algorithm": {"name": name, **keys}}


RUNS = {
    "ppo_masked": config("ppo", {"masked": True}, **NORMALIZED),
    "ppo_continuous": config(
        "ppo", {"observation": "nested", "action": "box"}, {"layer_norm": True}, value_learning_rate=0.02
    ),
    "ppo_hybrid_autograd": config("ppo", {"action": "hybrid"}, {"autograd": True, "activation": "relu"}),
    "ppo_image": config("ppo", {"observation": "image", "action": "multi"}, learning_rate=0.001),
    "ppo_own_network": config("ppo", {}, OWN),
    "sac_continuous": config("sac", {"action": "box"}, {"layer_norm": True}, normalize_observations=True),
    "sac_discrete_prioritized": config("sac", {"observation": "nested", "masked": True}, prioritized=True),
    "sac_hybrid": config("sac", {"action": "hybrid"}, ent_coef="auto_0.3"),
    "sac_own_network": config("sac", {"action": "box"}, OWN),
    "ippo": config("ippo", None, share_policies=False),
    "mappo": config("mappo", None, **NORMALIZED),
    "example_dqn": config("dqn", {}, **DQN),
    "example_reinforce": config("reinforce", {"action": "hybrid"}, n_steps=16, hidden=[6]),
}
RUNS["ppo_masked"]["run"] |= {"keep": 1, "checkpoint_steps": 64, "eval_steps": 64, "eval_episodes": 2}


def record_run(name, tables, target):
    run = target / "runs" / name
    train(tables, run)
    (run / ".lock").unlink(missing_ok=True)
    acting = {}
    for policy, bundle in stored.bundles(run).items():
        model = load_model(bundle)
        agents = model.metadata.meaning.agents
        env = Team().parts[agents[0]] if agents else Noise(**tables["env"]["kwargs"])
        shown = [env.reset(seed=seed) for seed in range(6)]
        given = {
            "observations": [seen for seen, _ in shown],
            "masks": [i.get("action_mask") for _, i in shown],
        }
        acting[policy] = {"given": given, "behaviour": stored.behaviour(model, **given)}

    learner = stored.restored_learner(run)
    with mock.patch.object(type(learner), "learn", autospec=True, return_value=None) as learn:
        train(tables | {"run": {"steps": 256}}, shutil.copytree(run, name), resume=True)
    batches = {
        policy: attrs.asdict(batch, recurse=False, filter=lambda field, _: field.name != "spaces")
        for policy, batch in learn.call_args_list[0].args[1].items()
    }
    figures = {key: float(value) for key, value in stored.update(learner, batches).items()}
    update = {
        "batches": batches,
        "figures": figures,
        "arrays": stored.without_moments(learner.state().arrays),
    }
    stored.save(target / "expected" / f"{name}.npz", {"acting": acting, "update": update})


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
        "arrow_packed": ("arrow", {"trajectories_per_file": 4}),
        "arrow_journal": ("arrow", {"trajectories_per_file": 4}),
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
    """Runs a server, and yields an address that leads to it. The first message of each kind is kept."""
    inner, outer = (f"tcp://127.0.0.1:{free_port()}" for _ in range(2))
    Path("serve.toml").write_text(tomli_w.dumps(tables | {"transport": {"name": "zmq", "address": inner}}))
    server = subprocess.Popen([sys.executable, "-m", "relayrl_core", "serve", service, "serve.toml"])
    done = threading.Event()

    def keep(frame):
        with contextlib.suppress(AssertionError):
            message = read_frame(frame)
            assert write_frame(**message) == bytes(frame)
            messages.setdefault(message["kind"], message)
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
            if name in (*FORMATS, "all") and kind in ("batch", "ask"):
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
        "offers": [each for each in stored.answer("plugins") if each["name"] not in stored.EXAMPLES],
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
    for code in re.findall(r"(?ms)^```python\n(.*?)^```", (checkout / "docs" / "plugins.md").read_text()):
        if "nets.Kernel" in code:
            (target / "examples" / "kernel.txt").write_text(code)


def main(target):
    checkout = target.parents[2]
    copy_examples(checkout, target)
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        sys.path += map(str, stored.examples_on_path(target, Path(scratch, "site")))
        os.environ |= {stored.KEY_VARIABLE: stored.KEY, "PYTHONPATH": str(checkout)}
        for name, tables in RUNS.items():
            record_run(name, tables, target)
        record_files(target)
        record_frames(target)
        record_surface(checkout, target)
    for file in filter(Path.is_file, target.rglob("*")):
        places = (checkout, sys.prefix, scratch)
        assert not any(os.fsencode(place) in file.read_bytes() for place in places), f"{file} names a folder"


if __name__ == "__main__":
    sys.dont_write_bytecode = True
    (folder := Path(__file__).resolve().with_name(metadata.version("relayrl-core"))).mkdir()
    main(folder)
