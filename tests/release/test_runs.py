"""A release's runs and bundles open whole, act the same and resume."""

import csv
import json
import shutil

import numpy as np
import onnx
import onnxruntime
import pytest

from relayrl_core import Layout, load_model, main, train
from tests.release import stored
from tests.release.stored import assert_holds, each

each_run = pytest.mark.parametrize("run", each("runs/*"))
own_runs = [p for p in each("runs/*") if not stored.is_example(*p.values)]
each_own_run = pytest.mark.parametrize("run", own_runs)


def going_on(runs):
    """All but the run that learned from false rewards, which test_false_hindsight.py covers."""
    return [p for p in runs if p.values[0].name != "dqn_hindsight"]


@pytest.fixture
def expected(run):
    with stored.released_examples(run.parents[1]):
        yield stored.load(run.parents[1] / "expected" / f"{run.name}.npz")


def assert_acts_the_same(models, expected):
    assert models.keys() == expected["acting"].keys()
    for policy, acting in expected["acting"].items():
        assert_holds(stored.behaviour(models[policy], **acting["given"]), acting["behaviour"], 1e-5, policy)


def loaded(learner):
    models = {name: model.snapshot() for name, model in learner.models().items()}
    return {name: load_model(model.data, metadata=model.metadata.to_json()) for name, model in models.items()}


@each_run
@pytest.mark.parametrize("backend", ["onnx", "numpy"])
def test_a_bundle_acts_the_same(run, expected, backend):
    assert_acts_the_same(
        {name: load_model(path, backend) for name, path in stored.bundles(run).items()}, expected
    )


@pytest.mark.parametrize("run", each("runs/ppo_masked", but="0.1.0") + each("runs/*self_play"))
def test_the_best_and_earlier_bundles_and_the_pool_act_the_same(run, expected):
    models = {name: load_model(path) for name, path in stored.other_bundles(run).items()}
    assert len(models) >= 2
    assert_acts_the_same(models, {"acting": expected["others"]})


@pytest.mark.slow
@each_run
def test_a_bundle_is_saved_again_whole(run, tmp_path):
    for name, bundle in stored.bundles(run).items():
        copy = load_model(bundle).save(tmp_path / name)
        before, after = (json.loads((each / "metadata.json").read_text()) for each in (bundle, copy))
        assert_holds(after, before)
        assert_same_but_for_a_required_mask(copy / after["model_file"], bundle / before["model_file"])
        assert {f.name for f in bundle.iterdir()} - {"model.masked.onnx"} == {f.name for f in copy.iterdir()}


def assert_same_but_for_a_required_mask(file, released):
    graph = onnx.load(released)
    if defaults := [tensor for tensor in graph.graph.initializer if tensor.name == "mask"]:
        graph.graph.initializer.remove(*defaults)
        assert onnx.load(file) == graph
    else:
        assert file.read_bytes() == released.read_bytes()


@pytest.mark.slow
@each_run
def test_a_run_that_is_converted_in_place_has_one_file_a_bundle_and_acts_the_same(run, expected, tmp_path):
    copy = shutil.copytree(run, tmp_path / "run")
    assert main(["convert", str(copy), str(copy)]) == 0
    for described in copy.rglob("metadata.json"):
        (file,) = described.parent.glob("*.onnx")
        assert_same_but_for_a_required_mask(file, released := run / file.relative_to(copy))
        assert load_model(file).id == load_model(released).id
    assert_acts_the_same({name: load_model(path) for name, path in stored.bundles(copy).items()}, expected)


@pytest.mark.slow
@each_run
def test_a_restored_learner_holds_all_that_was_stored_and_exports_the_same_graph(run, expected):
    learner = stored.restored_learner(run)
    assert_holds(dict(learner.state().arrays), stored.without_moments(stored.read_checkpoint(run)[1]))
    assert_acts_the_same(models := loaded(learner), expected)
    assert_same_ports(models, run, expected)


def assert_same_ports(models, run, expected):
    for policy, model in models.items():
        given, meaning = expected["acting"][policy]["given"], model.metadata.meaning
        graphs = load_model(stored.bundles(run)[policy]).data, model.data
        released, present = (
            onnxruntime.InferenceSession(g, providers=["CPUExecutionProvider"]) for g in graphs
        )
        columns = Layout(meaning.spaces.observation).many(given["observations"])
        inputs = {f"input.{path}".rstrip("."): column for path, column in columns.items()}
        if given["masks"][0] is not None:
            inputs["mask"] = np.array(given["masks"], bool)
        elif widths := [port.shape[1] for port in present.get_inputs() if port.name == "mask"]:
            inputs["mask"] = np.ones((len(given["masks"]), *widths), bool)  # As the upgrade step says.
        if meaning.carry_size:
            inputs["carry"] = np.array(expected["acting"][policy]["behaviour"]["carries"])
        names = [port.name for port in released.get_outputs()]
        assert present.get_outputs()[0].name == names[0]
        assert_holds(present.run(names, inputs), released.run(names, inputs), 1e-5, policy)


@pytest.mark.slow
@pytest.mark.parametrize("run", going_on(each("runs/*")))
def test_the_next_update_is_the_one_that_the_release_made(run, expected):
    """Adam's moments and its count of steps decide where each weight goes, so this shows them restored."""
    released = expected["update"]
    learner = stored.restored_learner(run, rows=released.get("rows", stored.WHOLE_REPLAY))
    before = stored.without_moments(stored.read_checkpoint(run)[1])
    figures, after = stored.update(learner, released["batches"]), learner.state().arrays
    normaliser = {name: array for name, array in after.items() if "features." in name}
    if run.parents[1].name == "0.1.0" and normaliser and learner.max_version_lag is not None:
        # That release's PPO moved its normaliser before the update, which was a fault. Start it moved.
        learner = stored.restored_learner(run, normaliser)
        figures, after = stored.update(learner, released["batches"]), {**learner.state().arrays, **normaliser}
    # A learner with a replay sees it through a very large sample, which other draws would change a little.
    tolerance = 0.03 if learner.max_version_lag is None else 0.002
    assert {key: figures[key] for key in released["figures"]} == pytest.approx(
        released["figures"], rel=tolerance, abs=tolerance / 10
    )
    moved = 0
    for name, array in released["arrays"].items():
        if array.dtype.kind != "f" or array.shape != before[name].shape or "replay" in name:
            assert_holds(after[name], array, 1e-4, name)
            continue
        step = np.linalg.norm(array - before[name])
        assert np.linalg.norm(after[name] - array) <= tolerance * step + 1e-6 * np.linalg.norm(array), name
        moved += step > 0
    assert moved >= 4


@pytest.mark.slow
@pytest.mark.parametrize("run", going_on(own_runs))
def test_a_run_resumes_where_it_stopped(run, tmp_path):
    copy = shutil.copytree(run, tmp_path / "run")
    before = stored.read_checkpoint(run)[0]["counters"]
    key = stored.length_key(stored.read_config(run))
    report = stored.answer(
        "train", copy / "config.toml", "--resume", "--set", f"run.{key}={before['steps'] + 64}"
    )
    header, arrays = stored.read_checkpoint(copy)
    after = header["counters"]
    assert report["steps"] == after["steps"] == before["steps"] + 64
    counts = ("updates", "version") if key == "updates" else ("episodes", "updates", "version")
    assert all(after[name] > before[name] for name in counts)
    assert after["returns"][: len(before["returns"])] == before["returns"]
    weights = {
        name: a
        for name, a in stored.without_moments(stored.read_checkpoint(run)[1]).items()
        if "weight" in name
    }
    assert sum(not np.array_equal(arrays[name], array) for name, array in weights.items()) >= 3
    old, new = (
        list(csv.DictReader((each / "progress.csv").read_text().splitlines())) for each in (run, copy)
    )
    assert len(new) > len(old)
    assert_holds(new[: len(old)], old)
    assert np.isfinite(stored.answer("eval", copy / "model", "--episodes", 1)["mean_return"])


@pytest.mark.parametrize("run", each("runs/*self_play"))
def test_a_resumed_run_keeps_its_pool_and_plays_it(run, expected, tmp_path):
    copy = shutil.copytree(run, tmp_path / "run")
    # No new member joins, so every game is against one that the release stored.
    table = {"snapshot_steps": 10**6, "latest_share": 0.0}
    tables = stored.read_config(run) | {"run": {"steps": 256}, "self_play": table}
    assert 0 < train(tables, copy, resume=True).metrics["win_rate"] < 1
    pool = {name: load_model(path) for name, path in stored.other_bundles(copy).items()}
    assert_acts_the_same(pool, {"acting": expected["others"]})


@pytest.mark.parametrize("run", each("runs/ppo_masked", but="0.1.0"))
def test_a_run_rolls_back_to_its_earlier_weights(run, expected, tmp_path):
    copy, (earlier,) = shutil.copytree(run, tmp_path / "run"), run.glob("earlier/*")
    stored.answer("rollback", copy, "--to", int(earlier.name), "--trust")
    acting = {"default": expected["others"][f"earlier/{earlier.name}"]}
    assert_acts_the_same({"default": load_model(copy)}, {"acting": acting})
    arrays = stored.read_checkpoint(earlier, "learner.safetensors")[1]
    assert_holds(stored.read_checkpoint(copy)[1], stored.without_moments(arrays))


@pytest.mark.slow
@each_own_run
@pytest.mark.parametrize("source", ["", "model"], ids=["run", "bundle"])
def test_a_new_run_starts_from_it(run, expected, source, tmp_path):
    tables = stored.read_config(run)
    old = shutil.copytree(run, tmp_path / "old")
    tables["run"] = {stored.length_key(tables): 2, "seed": 5, "start_from": old / source}
    if tables.get("data"):
        tables["data"]["path"] = old / tables["data"]["path"]
    tables["algorithm"] |= {"learning_rate": 0.0}
    # Two steps move a normaliser a little. Other weights would give other outputs altogether.
    tolerance = 0.1 if tables["algorithm"]["normalize_observations"] else 1e-5
    train(tables, tmp_path / "new")
    for policy, bundle in stored.bundles(tmp_path / "new").items():
        acting = expected["acting"][policy]
        outputs = stored.outputs(load_model(bundle), acting["given"]["observations"])
        released = acting["behaviour"]["forward"]
        assert np.linalg.norm(outputs - released) <= tolerance * np.linalg.norm(released)


@pytest.mark.parametrize("bundle", each("runs/*/best") + each("runs/*/earlier/*"))
def test_the_best_and_earlier_models_play(bundle):
    assert np.isfinite(stored.answer("eval", bundle, "--episodes", 1, "--trust")["mean_return"])
