import shutil
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from hypothesis import given, settings, strategies as st

from relayrl_core import ModelError, load_model, main, save_models, train
from relayrl_core.builtin.foreign.masked_graph import require_mask
from relayrl_core.builtin.live.link.payloads import model_message, read_models
from tests.core.model.graphs import linear, masked
from tests.processes import ROOT

OLD_RUN = ROOT / "tests" / "release" / "0.1.0" / "runs" / "ppo_masked"


def assert_requires_mask(bundle):
    """The bundle has one model file, which requires its mask."""
    (file,) = bundle.glob("*.onnx")
    session = onnxruntime.InferenceSession(file, providers=["CPUExecutionProvider"])
    assert "mask" in [port.name for port in session.get_inputs()]


def bundles(folder):
    return sorted(path.parent for path in folder.rglob("metadata.json"))


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_plain_onnxruntime_requires_the_mask_and_obeys_it(tmp_path):
    model = load_model(OLD_RUN)
    file = model.save(tmp_path) / "model.onnx"
    onnx.checker.check_model(file, full_check=True)
    session = onnxruntime.InferenceSession(file, providers=["CPUExecutionProvider"])
    assert [port.name for port in session.get_inputs()] == ["input", "mask"]

    rng = np.random.default_rng(0)
    observations, masks = rng.normal(size=(200, 3)).astype(np.float32), rng.random((200, 3)) < 0.3
    masks[np.arange(200), rng.integers(3, size=200)] = True
    (actions,) = session.run(["action"], {"input": observations, "mask": masks})
    assert masks[np.arange(200), actions].all()
    assert actions.tolist() == [model.act(*pair) for pair in zip(observations, masks, strict=True)]
    with pytest.raises(ValueError, match="mask"):
        session.run(["action"], {"input": observations})


def test_every_bundle_that_a_resumed_run_writes_requires_the_mask(tmp_path):
    run = shutil.copytree(OLD_RUN, tmp_path / "run")
    shutil.rmtree(run / "best")
    shutil.rmtree(run / "earlier")
    config = (run / "config.toml").read_text()
    (run / "config.toml").write_text(config.replace("\nsteps = 128", "\nsteps = 192"))
    train(run / "config.toml", resume=True)
    assert {"model", "best", "000000000128"} <= {bundle.name for bundle in bundles(run)}
    for bundle in bundles(run):
        assert_requires_mask(bundle)


def test_a_team_that_crossed_the_link_requires_each_policys_mask(tmp_path):
    model = load_model(OLD_RUN)
    save_models(read_models(model_message({"red": model, "blue": model}, "run", 1)), tmp_path)
    assert_requires_mask(tmp_path / "red")
    assert_requires_mask(tmp_path / "blue")


@pytest.mark.parametrize("data", [linear(), masked(optional=False), masked(optional=True)])
def test_a_model_from_elsewhere_is_saved_as_it_is_and_leaves_no_earlier_models_file(tmp_path, data):
    (tmp_path / "model.masked.onnx").write_bytes(b"stale")
    load_model(data).save(tmp_path)
    assert [file.read_bytes() for file in tmp_path.glob("*.onnx")] == [data]


def test_the_masked_file_saved_as_a_model_of_its_own_is_kept(tmp_path):
    (tmp_path / "model.masked.onnx").write_bytes(require_mask(load_model(OLD_RUN).data))
    model = load_model(tmp_path / "model.masked.onnx")
    for _ in range(2):
        assert load_model(model.save(tmp_path / "b")).data == model.data


def test_without_a_mask_all_is_allowed_and_an_earlier_calls_mask_is_forgotten(tmp_path):
    old = load_model(OLD_RUN)
    new = load_model(old.save(tmp_path))
    for seen in np.random.default_rng(0).normal(size=(20, 3)).astype(np.float32):
        best = old.act(seen)
        assert new.act(seen) == best
        assert new.act(seen, np.arange(3) != best) != best
    assert new.policy.runner.idle_buffers(new.policy.outputs(best=True), 1)


def test_an_upgraded_model_keeps_its_id_until_its_file_changes(tmp_path):
    old, other = load_model(OLD_RUN), load_model(OLD_RUN / "earlier" / "000000000064")
    assert load_model(old.save(tmp_path)).id == old.id
    (tmp_path / "model.onnx").write_bytes(other.data)
    assert load_model(tmp_path).id == other.id != old.id


@pytest.mark.parametrize("stop", ["model.onnx", "metadata.json"])
def test_a_save_that_stops_at_any_file_leaves_no_other_models_weights(tmp_path, monkeypatch, stop):
    older, newer = load_model(OLD_RUN / "earlier" / "000000000064"), load_model(OLD_RUN)
    assert older.data != newer.data
    older.save(tmp_path)
    replace = Path.replace

    def fail(self, target):
        if target.name == stop:
            raise OSError(5, "Input/output error")
        return replace(self, target)

    monkeypatch.setattr(Path, "replace", fail)
    with pytest.raises(ModelError, match="cannot be written"):
        newer.save(tmp_path)
    assert load_model(tmp_path).data == require_mask((older if stop == "model.onnx" else newer).data)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["metadata.json", "model.onnx"]


def test_convert_upgrades_in_place_and_changes_nothing_else(tmp_path):
    run = shutil.copytree(OLD_RUN, tmp_path / "run")
    before = contents(run)
    (run / "best" / "model.masked.onnx").write_bytes(b"stale")
    assert main(["convert", str(run), str(run)]) == 0
    others = {path: data for path, data in before.items() if path.parent not in bundles(run)}
    assert others.items() <= contents(run).items()
    assert len(bundles(run)) == 3
    for bundle in bundles(run):
        assert_requires_mask(bundle)


def test_convert_writes_a_new_bundle_and_overwrites_none(tmp_path, capsys):
    command = ["convert", str(OLD_RUN / "best"), str(tmp_path / "new")]
    assert main(command) == 0
    assert_requires_mask(tmp_path / "new")
    assert main(command) != 0
    assert "already exists" in capsys.readouterr().err
    assert main(["convert", str(OLD_RUN.with_name("mappo")), str(tmp_path / "team")]) == 0
    assert_requires_mask(tmp_path / "team" / "scout")
    assert [bundle.name for bundle in bundles(tmp_path / "team")] == ["pilot", "scout"]


@settings(derandomize=True, deadline=None)
@given(st.integers(0, len(masked(optional=True))), st.binary(max_size=12))
def test_damaged_bytes_give_nothing_or_a_shorter_file(at, noise):
    data = masked(optional=True)[:at] + noise + masked(optional=True)[at + len(noise) :]
    assert len(require_mask(data) or b"") < len(data)
