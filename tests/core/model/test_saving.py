import json
from pathlib import Path

import numpy as np
import pytest

from relayrl_core import ModelError, load_model
from tests.core.model.graphs import WEIGHTS, fields, linear, write_bundle


def names(folder):
    return sorted(path.name for path in folder.iterdir())


@pytest.mark.parametrize("device", ["Cpu", "Mps", {"Cuda": 2}, None])
def test_a_saved_bundle_has_the_same_file_and_rust_fields(tmp_path, device):
    changes = {"default_device": device, "input_dtype": {"Tch": "F32"}, "output_dtype": {"Tch": "F32"}}
    saved = load_model(write_bundle(tmp_path / "a", **changes)).save(tmp_path / "b" / "c")
    assert names(saved) == ["metadata.json", "policy.onnx"]
    assert (saved / "policy.onnx").read_bytes() == linear()
    assert json.loads((saved / "metadata.json").read_text()) == fields(**changes)


@pytest.mark.parametrize("name", ["bare.onnx", "a:b.onnx"])
def test_a_bare_file_is_saved_as_a_bundle(tmp_path, name):
    (tmp_path / name).write_bytes(linear())
    assert load_model(load_model(tmp_path / name).save(tmp_path / "bundle")).data == linear()


def test_saving_over_a_bundle_leaves_no_earlier_model(tmp_path):
    for weights in (WEIGHTS, 2 * WEIGHTS, WEIGHTS.T, WEIGHTS, WEIGHTS.T):
        load_model(linear(weights=weights)).save(tmp_path)
        assert len(names(tmp_path)) == 2
        np.testing.assert_array_equal(load_model(tmp_path).forward(np.eye(len(weights))), weights)


def test_a_save_that_stops_between_its_files_leaves_the_old_bundle(tmp_path, monkeypatch):
    load_model(linear()).save(tmp_path)
    replace = Path.replace

    def disk_fills_before_the_metadata(self, target):
        if target.name == "metadata.json":
            raise OSError(28, "No space left on device")
        return replace(self, target)

    monkeypatch.setattr(Path, "replace", disk_fills_before_the_metadata)
    with pytest.raises(ModelError, match="No space left"):
        load_model(linear(weights=WEIGHTS.T)).save(tmp_path)
    assert load_model(tmp_path).data == linear()


def test_saving_onto_a_file_is_refused(tmp_path):
    (tmp_path / "file").write_text("mine")
    with pytest.raises(ModelError, match="cannot be written"):
        load_model(linear()).save(tmp_path / "file")
    assert (tmp_path / "file").read_text() == "mine"
