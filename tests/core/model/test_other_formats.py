import gzip
import pickle
import zipfile

import numpy as np
import pytest
import safetensors.numpy
import torch

from relayrl_core import ModelError, load_model, main
from tests.core.model.graphs import write_bundle


def archive(*names):
    def write(path):
        with zipfile.ZipFile(path, "w") as file:
            for name in names:
                file.writestr(name, "")

    return write


def holding(data):
    return lambda path: path.write_bytes(data)


def exported(path):
    with path.open("wb") as file:
        torch.export.save(torch.export.export(torch.nn.Linear(2, 3), (torch.zeros(1, 2),)), file)


def state_dict(**options):
    return lambda path: torch.save(torch.nn.Linear(2, 3).state_dict(), path, **options)


FILES = {
    "stable-baselines": (archive("data", "policy.pth", "_stable_baselines3_version"), "relayrl convert "),
    "state-dict": (state_dict(), "from torch.save"),
    "old-state-dict": (state_dict(_use_new_zipfile_serialization=False), "from torch.save"),
    "pt2": (exported, "from torch.export"),
    "keras": (archive("metadata.json", "config.json", "model.weights.h5"), "a Keras model"),
    "h5": (holding(b"\x89HDF\r\n\x1a\n" + bytes(99)), "a Keras model"),
    "pickle": (holding(pickle.dumps({"w": 1})), "a Python pickle"),
    "safetensors": (holding(safetensors.numpy.save({"w": np.ones(2)})), "a safetensors file"),
    "lfs": (holding(b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n"), "git lfs pull"),
    "html": (holding(b"\n\n<!DOCTYPE html>\n<html></html>"), "an HTML page"),
    "npz": (archive("w.npy"), "NumPy arrays"),
    "zipped-bundle": (archive("model/metadata.json", "model/model.onnx"), "Unpack it"),
    "gzip": (holding(gzip.compress(b"model")), "Unpack it"),
}


@pytest.mark.slow
@pytest.mark.parametrize("kind", FILES)
def test_a_file_that_is_no_model_is_named_for_what_it_is(kind, tmp_path, capsys):
    write, words = FILES[kind]
    write(file := tmp_path / "download.bin")
    data = file.read_bytes()
    bundles = [write_bundle(tmp_path / name, data, model_type=name) for name in ("onnx", "pt")]
    for source in (file, data, *bundles):
        with pytest.raises(ModelError) as raised:
            load_model(source)
        assert words in str(raised.value)
        assert "TorchScript" not in str(raised.value)
    for command in (["inspect", str(file)], ["convert", str(file), str(tmp_path / "out")]):
        assert main(command) != 0
        # With its plugin installed, that is read, and this one is empty.
        assert ("damaged" if kind == "stable-baselines" else words) in capsys.readouterr().err


@pytest.mark.slow
def test_torchscript_without_metadata_is_still_told_to_bring_it(tmp_path):
    torch.jit.trace(torch.nn.Linear(2, 3), torch.zeros(1, 2)).save(tmp_path / "policy.pt")
    with pytest.raises(ModelError, match=r"Put a metadata\.json beside it"):
        load_model(tmp_path / "policy.pt")
