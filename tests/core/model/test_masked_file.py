import shutil
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from hypothesis import given, settings, strategies as st

from relayrl_core import ModelError, load_model, train
from relayrl_core.cli.main import main
from relayrl_core.link.payloads import model_message, read_models
from relayrl_core.model.masked_graph import require_mask
from relayrl_core.training.folder import save_models
from tests.core.model.graphs import linear, masked
from tests.processes import ROOT

OLD_RUN = ROOT / "tests" / "release" / "0.1.0" / "runs" / "ppo_masked"


def assert_matches(bundle):
    """The masked file is the bundle's model less one initializer, as the onnx package reads them."""
    expected = onnx.load_from_string(load_model(bundle).data)
    expected.graph.initializer.remove(next(t for t in expected.graph.initializer if t.name == "mask"))
    assert onnx.load(bundle / "model.masked.onnx") == expected


def bundles(folder):
    return sorted(path.parent for path in folder.rglob("metadata.json"))


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_plain_onnxruntime_requires_the_mask_and_obeys_it(tmp_path):
    model = load_model(OLD_RUN)
    file = model.save(tmp_path) / "model.masked.onnx"
    assert (tmp_path / "model.onnx").read_bytes() == (OLD_RUN / "model" / "model.onnx").read_bytes()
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


def test_every_bundle_that_a_resumed_run_writes_has_its_own(tmp_path):
    run = shutil.copytree(OLD_RUN, tmp_path / "run")
    shutil.rmtree(run / "best")
    shutil.rmtree(run / "earlier")
    config = (run / "config.toml").read_text()
    (run / "config.toml").write_text(config.replace("\nsteps = 128", "\nsteps = 192"))
    train(run / "config.toml", resume=True)
    assert {"model", "best", "000000000128"} <= {bundle.name for bundle in bundles(run)}
    for bundle in bundles(run):
        assert_matches(bundle)


def test_a_team_that_crossed_the_link_saves_one_for_each_policy(tmp_path):
    model = load_model(OLD_RUN)
    save_models(read_models(model_message({"red": model, "blue": model}, "run", 1)), tmp_path)
    assert_matches(tmp_path / "red")
    assert_matches(tmp_path / "blue")


@pytest.mark.parametrize("data", [linear(), masked(optional=False)])
def test_a_model_with_no_optional_mask_has_none_and_removes_an_earlier_one(tmp_path, data):
    load_model(OLD_RUN).save(tmp_path)
    load_model(data).save(tmp_path)
    assert not (tmp_path / "model.masked.onnx").exists()


def test_the_masked_file_saved_as_a_model_of_its_own_is_kept(tmp_path):
    model = load_model(load_model(OLD_RUN).save(tmp_path / "a") / "model.masked.onnx")
    for _ in range(2):
        assert load_model(model.save(tmp_path / "b")).data == model.data


@pytest.mark.parametrize("stop", ["model.onnx", "metadata.json", "model.masked.onnx"])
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
    assert load_model(tmp_path).data == (older if stop == "model.onnx" else newer).data
    assert sorted(path.name for path in tmp_path.iterdir()) == ["metadata.json", "model.onnx"]


def test_convert_adds_it_in_place_and_changes_nothing_else(tmp_path):
    run = shutil.copytree(OLD_RUN, tmp_path / "run")
    before = contents(run)
    (run / "best" / "model.masked.onnx").write_bytes(b"stale")
    assert main(["convert", str(run), str(run)]) == 0
    assert before.items() <= contents(run).items()
    assert len(bundles(run)) == 3
    for bundle in bundles(run):
        assert_matches(bundle)


def test_convert_writes_a_new_bundle_and_overwrites_none(tmp_path, capsys):
    command = ["convert", str(OLD_RUN / "best"), str(tmp_path / "new")]
    assert main(command) == 0
    assert_matches(tmp_path / "new")
    assert main(command) != 0
    assert "already exists" in capsys.readouterr().err
    assert main(["convert", str(OLD_RUN.with_name("mappo")), str(tmp_path / "team")]) == 0
    assert "scout/model.masked.onnx has mask as a required input" in capsys.readouterr().out
    assert [bundle.name for bundle in bundles(tmp_path / "team")] == ["pilot", "scout"]


@settings(derandomize=True, deadline=None)
@given(st.integers(0, len(masked(optional=True))), st.binary(max_size=12))
def test_damaged_bytes_give_nothing_or_a_shorter_file(at, noise):
    data = masked(optional=True)[:at] + noise + masked(optional=True)[at + len(noise) :]
    assert len(require_mask(data) or b"") < len(data)
