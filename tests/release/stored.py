"""Where the releases' files are, and how to read them and put them to work through public names."""

import contextlib
import io
import json
import sys
import tomllib
import typing
from importlib import import_module, metadata
from pathlib import Path

import attrs
import numpy as np
import pytest
import safetensors

from relayrl_core import Agent, Batch, Context, Import, Schedule, State, Task

RELEASES = sorted(file.parent for file in Path(__file__).parent.glob("*/surface.json"))
EXAMPLES = {"dqn": "relayrl_dqn", "reinforce": "relayrl_reinforce"}
KEY_VARIABLE, KEY = "RELAYRL_RELEASE_KEY", bytes(range(32)).hex()
DEFAULT_REWARD = -0.25
# A minibatch this large is the whole replay, and all of the noise, to within a fraction of a percent.
WHOLE_REPLAY = 1 << 16


def each(pattern, but=None):
    """A pytest parameter for every release's files that match. `but` names a release that lacks the feature."""
    releases = [release for release in RELEASES if release.name != but]
    paths = [(release, path) for release in releases for path in sorted(release.glob(pattern))]
    assert paths, f"no release has {pattern}"
    return [pytest.param(path, id=f"{release.name}-{path.stem}") for release, path in paths]


def save(file, value):
    """Stores nested dicts, lists and tuples of arrays and JSON's values, in a form that owes RelayRL nothing."""
    arrays = {}

    def outline(part):
        if isinstance(part, np.ndarray | np.generic):
            arrays[key := str(len(arrays))] = np.asarray(part)
            return {"array": key}
        if isinstance(part, dict):
            return {"dict": {key: outline(item) for key, item in part.items()}}
        if isinstance(part, list | tuple):
            return {type(part).__name__: list(map(outline, part))}
        return {"value": part}

    text = json.dumps(outline(value))
    file.parent.mkdir(parents=True, exist_ok=True)
    np.savez_compressed(file, outline=np.frombuffer(text.encode(), np.uint8), **arrays)


def load(file):
    with np.load(file) as arrays:

        def fill(part):
            ((kind, inner),) = part.items()
            if kind == "dict":
                return {key: fill(item) for key, item in inner.items()}
            if kind in ("list", "tuple"):
                return (list if kind == "list" else tuple)(map(fill, inner))
            return arrays[inner] if kind == "array" else inner

        return fill(json.loads(arrays["outline"].tobytes()))


def assert_holds(present, released, tolerance=0.0, where="the value"):
    """`present` is `released`, but that its dicts may have more keys, and that it may be written in a newer format."""
    if where.endswith("/format_version"):
        assert present >= released, where
    elif isinstance(released, dict):
        assert released.keys() <= present.keys(), where
        for key, item in released.items():
            assert_holds(present[key], item, tolerance, f"{where}/{key}")
    elif isinstance(released, list | tuple):
        assert (type(present), len(present)) == (type(released), len(released)), where
        for index, item in enumerate(released):
            assert_holds(present[index], item, tolerance, f"{where}/{index}")
    elif isinstance(released, np.ndarray) and tolerance and released.dtype.kind == "f":
        np.testing.assert_allclose(present, released, tolerance, tolerance, err_msg=where, strict=True)
    elif isinstance(released, np.ndarray):
        np.testing.assert_array_equal(present, released, err_msg=where, strict=True)
    else:
        assert present == released, where


def command_line():
    return metadata.entry_points(group="console_scripts")["relayrl"].load()


def answer(*arguments):
    """What a command prints with `--json`."""
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        assert command_line()([*map(str, arguments), "--json"]) == 0
    return json.loads(printed.getvalue())


def bundles(run):
    """By policy name."""
    files = sorted((run / "model").glob("**/metadata.json"))
    return {"default" if len(files) == 1 else file.parent.name: file.parent for file in files}


def other_bundles(run):
    """The best, the earlier ones and self-play's pool, by their place in the run."""
    folders = [file.parent.relative_to(run) for file in sorted(run.glob("**/metadata.json"))]
    return {folder.as_posix(): run / folder for folder in folders if folder.parts[0] != "model"}


def outputs(model, observations):
    """The first output for each observation. A recurrent model takes them as one episode."""
    if not model.metadata.meaning.carry_size:
        return model.forward(observations)
    with Agent(model=model) as agent:
        actor = agent.new_actor()
        return np.array([actor.request_action(seen).output for seen in observations])


def behaviour(model, observations, masks):
    shown = list(zip(observations, masks, strict=True))
    if not model.metadata.meaning.carry_size:
        acted = {"actions": [_arrays(model.act(seen, mask)) for seen, mask in shown]}
    else:
        acted, carry = {"actions": [], "carries": []}, None
        for seen, mask in shown:
            action, carry = model.step(seen, carry, mask)
            acted["actions"].append(_arrays(action))
            acted["carries"].append(carry)
    return {"forward": outputs(model, observations)} | acted


def _arrays(action):
    return tuple(map(_arrays, action)) if isinstance(action, tuple) else np.asarray(action)


def deciding(run, folder, window):
    """The config of an agent that keeps its open decisions in `folder`, and the closed ones in memory."""
    return {
        "run": {"out": folder},
        "agent": {"model": run},
        "rewards": {"window_seconds": window, "default": DEFAULT_REWARD},
        "sinks": [{"name": "memory"}],
    }


def read_config(run):
    return tomllib.loads((run / "config.toml").read_text())


def read_checkpoint(run, name="checkpoint.safetensors"):
    """The header and the arrays, as docs/formats.md describes them."""
    with safetensors.safe_open(run / name, "numpy") as file:
        names = file.keys()
        return json.loads(file.metadata()["relayrl"]), {key: file.get_tensor(key) for key in names}


def without_moments(arrays):
    """How an optimiser stores its moments is its own business: they show in the next update."""
    return {name: np.array(array) for name, array in arrays.items() if "adam" not in name}


def example_folders(release):
    """A release's example plugins. One that a later release broke has had the changelog's upgrade step."""
    upgraded = release.with_name("upgraded") / release.name
    return [
        upgraded / name if (upgraded / name).is_dir() else release / "examples" / name for name in EXAMPLES
    ]


@contextlib.contextmanager
def released_examples(release):
    """Makes the examples' modules those of `release`, whichever others this process has imported."""

    def take_out():
        names = [name for name in sys.modules if name.partition(".")[0] in EXAMPLES.values()]
        return {name: sys.modules.pop(name) for name in names}

    path, others = list(sys.path), take_out()
    sys.path[:0] = map(str, example_folders(release))
    try:
        yield
    finally:
        take_out()
        sys.modules.update(others)
        sys.path[:] = path


def examples_on_path(release, site):
    """The folders that a process needs on its path to find the examples of `release` installed."""
    folders = example_folders(release)
    for folder in folders:
        project = tomllib.loads((folder / "pyproject.toml").read_text())["project"]
        info = site / f"{project['name'].replace('-', '_')}-{project['version']}.dist-info"
        info.mkdir(parents=True)
        (info / "METADATA").write_text(f"Name: {project['name']}\nVersion: {project['version']}\n")
        points = "".join(
            f"{name} = {module}\n" for name, module in project["entry-points"]["relayrl"].items()
        )
        (info / "entry_points.txt").write_text(f"[relayrl]\n{points}")
    return [site, *folders]


def is_example(run):
    return run.name.startswith("example_")


def offer(kind, name, example=False):
    """RelayRL's own unless `example` is set, since it and an example both offer `dqn`."""
    points = metadata.entry_points(group="relayrl")
    own = (point.load() for point in points if point.module not in EXAMPLES.values())
    modules = [import_module(EXAMPLES[name])] if example else own
    offers = (found for module in modules for found in getattr(module, f"relayrl_{kind}s", list)())
    return next(found for found in offers if found.name == name)


def _configure(defaults, table):
    changes = {}
    for key, value in table.items():
        default = getattr(defaults, key)
        if (
            isinstance(default, Schedule)
            or key.endswith("learning_rate")
            or (key == "ent_coef" and not isinstance(value, str))
        ):
            value = Schedule(**value) if isinstance(value, dict) else Schedule.constant(value)
        elif attrs.has(type(default)):
            value = _configure(default, value)
        elif key == "her":
            # The table has no default to take its class from, and the class has no public name.
            kind, _ = typing.get_args(typing.get_type_hints(type(defaults))[key])
            value = kind(**value)
        elif key == "encoder":
            value = Import(*value.split(":"))
        changes[key] = tuple(value) if isinstance(value, list) else value
    return attrs.evolve(defaults, **changes)


def make_env(table):
    """From an `[env]` table that names one of the tasks here."""
    module, name = table["id"].split(":")
    return getattr(import_module(module), name)(**table.get("kwargs", {}))


def length_key(tables):
    """The key of `[run]` that says how long it is."""
    return "updates" if tables.get("data") else "steps"


def restored_learner(run, changed=(), rows=WHOLE_REPLAY):
    """A learner with another seed, restored from the checkpoint, whose next update no random draw decides."""
    tables, (header, arrays) = read_config(run), read_checkpoint(run)
    table, data = tables["algorithm"], tables.get("data", {}).get("path")
    if data or "buffer_size" in table:
        table |= {"batch_size": rows}
    found = offer("algorithm", table.pop("name"), is_example(run))
    context = Context(
        seed=99,
        copies=tables["env"]["count"],
        task=Task.from_json(header["task"]),
        steps=tables["run"][length_key(tables)],
        data=data and run / data,
        self_play="self_play" in tables,
        open_env=lambda: make_env(tables["env"]),
    )
    # As a resumed run does, for the keys that the release did not have.
    former = getattr(found.config, "former_defaults", {})
    table = {key: value for key, value in former.items() if "." not in key} | table
    learner = found.build(_configure(found.config(), table), context)
    learner.restore(State(arrays | dict(changed), header["state"]))
    return learner


def update(learner, stored):
    """Learns from batches that are given as their fields, and returns the figures.

    A learner of recorded data has no batches, and takes one gradient step.
    """
    spaces = {name: model.metadata.meaning.spaces for name, model in learner.models().items()}
    batches = {name: Batch(spaces=spaces[name], **fields) for name, fields in stored.items()}
    return dict(learner.learn(batches, learner.interval if batches else 1, 0.5))
