import contextlib
import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from onnx import helper

from relayrl_core import ConfigError, ModelError, load_model
from tests.core.model.graphs import WEIGHTS, fields, linear, masked, serialise, value, write_bundle

both_backends = pytest.mark.parametrize("backend", ["onnx", "numpy"])


def assert_is_linear(model):
    np.testing.assert_array_equal(model.forward([[1, 2], [3, 5]]), [[1, 4, 1], [3, 10, 2]])


@both_backends
@pytest.mark.parametrize("part", ["", "metadata.json", "policy.onnx"])
@pytest.mark.parametrize("folder", ["bundle", "client_model.pt"])
def test_a_bundle_loads_by_its_folder_or_either_file(tmp_path, backend, folder, part):
    model = load_model(str(write_bundle(tmp_path / folder, default_device={"Cuda": 1}) / part), backend)
    assert_is_linear(model)
    assert (model.version, model.metadata.default_device) == (0, "cuda:1")


@pytest.mark.parametrize("part", ["", "MetaData.JSON", "policy.onnx"])
def test_metadata_may_have_any_letter_case_and_a_byte_order_mark(tmp_path, part):
    (tmp_path / "policy.onnx").write_bytes(linear())
    text = json.dumps(fields(default_device=None, unknown_field=1), indent=1).replace("\n", "\r\n")
    (tmp_path / "MetaData.JSON").write_bytes(text.encode("utf-8-sig"))
    assert load_model(tmp_path / part).metadata.default_device is None


@pytest.mark.parametrize("kind", [bytes, bytearray, memoryview])
@pytest.mark.parametrize("metadata", [None, fields(), json.dumps(fields())])
def test_bytes_load_with_or_without_metadata(kind, metadata):
    assert_is_linear(load_model(kind(linear()), metadata=metadata))


@both_backends
def test_a_bare_file_is_described_by_its_graph_even_beside_another_bundle(tmp_path, backend):
    write_bundle(tmp_path)
    (tmp_path / "other.onnx").write_bytes(linear(name="obs", weights=WEIGHTS.T))
    metadata = load_model(tmp_path / "other.onnx", backend).metadata
    assert (metadata.model_file, metadata.input_shape, metadata.output_shape) == (
        "other.onnx",
        (1, 3),
        (1, 2),
    )


@both_backends
def test_a_bare_graph_may_leave_its_output_shape_open_but_not_its_input(backend):
    def doubling(shape):
        node = helper.make_node("Concat", ["x", "x"], ["y"], axis=1)
        return serialise([node], [value("x", shape)], [value("y", ["n", "k"])])

    assert load_model(doubling(["n", 2]), backend).metadata.output_shape == (1, 4)
    with pytest.raises(ModelError, match='leaves the shape of "x" open'):
        load_model(doubling(["n", "m"]), backend)
    assert load_model(doubling(["n", "m"]), backend, metadata=fields(output_shape=[1, 4])).act([1, 2])[2] == 1


def test_a_run_loads_and_several_policies_are_listed(tmp_path):
    (tmp_path / "config.toml").touch()
    write_bundle(tmp_path / "model" / "red")
    assert_is_linear(load_model(tmp_path))
    write_bundle(tmp_path / "model" / "blue")
    with pytest.raises(ModelError, match=r"several policies.*blue.*red"):
        load_model(tmp_path)


def test_what_is_no_model_is_refused_by_name(tmp_path):
    for source, cause in [
        (tmp_path / "absent", "no such file"),
        (tmp_path, "no metadata.json"),
        (tmp_path / ("x" * 300), "xxx"),
        (7, "not from int"),
        (b"PK\x03\x04", "zip archive that is cut short"),
    ]:
        with pytest.raises(ModelError, match=cause):
            load_model(source)
    with pytest.raises(ConfigError, match='Did you mean "numpy"'):
        load_model(linear(), "numpi")


@both_backends
def test_a_file_cut_anywhere_is_refused(tmp_path, backend):
    data = linear()
    for length in range(len(data)):
        with pytest.raises(ModelError, match=r"policy\.onnx: not a whole"):
            load_model(write_bundle(tmp_path, data[:length]), backend)


@both_backends
def test_a_damaged_byte_raises_only_model_errors_and_prints_nothing(backend, capfd):
    data = masked(optional=False)
    for index in range(len(data)):
        for byte, metadata in ((b"\xf4", None), (b"\x08", fields())):
            with contextlib.suppress(ModelError):
                load_model(data[:index] + byte + data[index + 1 :], backend, metadata=metadata)
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize("text", ["", json.dumps(fields())[:-9], "[" * 100_000, "[]", "9" * 5000])
def test_damaged_metadata_is_refused(tmp_path, text):
    (write_bundle(tmp_path) / "metadata.json").write_text(text)
    with pytest.raises(ModelError, match=r"metadata\.json: the metadata"):
        load_model(tmp_path)
    with pytest.raises(ModelError, match="the metadata"):
        load_model(linear(), metadata=text)


@both_backends
@pytest.mark.parametrize(
    ("key", "wrong"),
    [
        ("input_shape", [1, 3]),
        ("input_shape", [1, 2, 1]),
        ("input_shape", [10**400, 10**400]),
        ("output_shape", [1, 2]),
        ("output_shape", [4]),
        ("input_dtype", {"NdArray": "F64"}),
        ("output_dtype", {"Tch": "I64"}),
    ],
)
def test_metadata_that_disagrees_with_the_graph_is_refused(tmp_path, backend, key, wrong):
    with pytest.raises(ModelError, match=f"metadata gives {key}"):
        load_model(write_bundle(tmp_path, **{key: wrong}), backend)


@both_backends
def test_the_wrong_model_type_is_refused(tmp_path, backend):
    with pytest.raises(ModelError, match="cannot run TorchScript"):
        load_model(write_bundle(tmp_path, model_type="pt"), backend)


def test_a_model_file_outside_its_folder_is_refused(tmp_path):
    outside = write_bundle(tmp_path) / "policy.onnx"
    for name in ("../policy.onnx", "..\\policy.onnx", str(outside), "C:policy.onnx", "", ".", "..", "\ud800"):
        with pytest.raises(ModelError, match=r"model_file is .* not outside its folder"):
            load_model(write_bundle(tmp_path / "inner", model_file=name))
    (tmp_path / "inner" / "link.onnx").symlink_to(outside)
    with pytest.raises(ModelError, match="links outside"):
        load_model(write_bundle(tmp_path / "inner", model_file="link.onnx"))
    with pytest.raises(ModelError, match=r"gone\.onnx, which is not there"):
        load_model(write_bundle(tmp_path / "inner", model_file="gone.onnx"))


def test_a_bundle_of_links_loads_as_in_a_mounted_volume(tmp_path):
    for file in write_bundle(tmp_path / "data").iterdir():
        (tmp_path / file.name).symlink_to(file)
    assert_is_linear(load_model(tmp_path))


def test_a_format_that_a_plugin_recognises_points_to_convert(tmp_path):
    (tmp_path / "container.py").write_text(
        "import attrs\n"
        "from relayrl_core import Offer, hookimpl\n"
        "class Container:\n"
        "    def recognises(self, path): return path.read_bytes() == b'container'\n"
        "@hookimpl\n"
        "def relayrl_formats(): return [Offer('box', attrs.make_class('C', []), lambda *_: Container())]\n"
    )
    (info := tmp_path / "container-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: container\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[relayrl]\ncontainer = container\n")
    (tmp_path / "agent.onnx").write_bytes(b"container")
    program = "import relayrl_core; relayrl_core.load_model('agent.onnx')"
    done = subprocess.run([sys.executable, "-c", program], cwd=tmp_path, capture_output=True, text=True)
    assert "convert it with relayrl convert agent.onnx" in done.stderr.splitlines()[-1]


@both_backends
def test_bundles_give_plain_onnxruntimes_outputs(tmp_path, backend):
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    import onnxruntime

    rng = np.random.default_rng(0)
    folders = [write_bundle(tmp_path, linear(weights=rng.normal(size=(2, 3)).astype(np.float32)))]
    if samples := os.environ.get("RELAYRL_SAMPLES"):
        folders += Path(samples, "bundles").iterdir()
    for folder in folders:
        (file,) = folder.glob("*.onnx")
        session = onnxruntime.InferenceSession(file, providers=["CPUExecutionProvider"])
        (port,) = session.get_inputs()
        observations = rng.normal(size=(5, port.shape[1])).astype(np.float32)
        expected = session.run(None, {port.name: observations})[0]
        np.testing.assert_allclose(load_model(folder, backend).forward(observations), expected, 1e-5, 1e-5)
