"""Opens models on a backend."""

import logging
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from relayrl_core.acting.trust import refusal
from relayrl_core.config.config import default_choice
from relayrl_core.data.layout import Space
from relayrl_core.errors import ModelError
from relayrl_core.model.backend import Backend
from relayrl_core.model.best import explain_choice
from relayrl_core.model.bundle import find_bundles, parse_metadata, read_bundle
from relayrl_core.model.metadata import Metadata
from relayrl_core.model.model import Model, origin_of, replace_origin
from relayrl_core.model.onnx_file import embed_weights
from relayrl_core.model.other_formats import ZIP_MARK, explain_bare_archive, explain_other_format
from relayrl_core.model.recurrent import with_carry
from relayrl_core.model.runner import describe_graph
from relayrl_core.plugins.formats import find_format
from relayrl_core.plugins.offer import Context

ModelPath = str | os.PathLike[str]


def make_backend(name: str | None, model_type: str = "onnx", device: str = "cpu") -> Backend:
    """The named backend, or else the usual one for this type of model."""
    name = name or ("torch" if model_type == "pt" else "onnx")
    backend: Backend = default_choice("backend", name, "The backend").build(Context(device=device))
    return backend


def backend_for(model: Model | None, name: str | None, device: str | None = None) -> Backend:
    """The one that the model was loaded on, unless a name or a device asks for another."""
    if model is not None and model.backend is not None and name is None and device in (None, "cpu"):
        return model.backend
    return make_backend(name, model.metadata.model_type if model else "onnx", device or "cpu")


def load_model(
    source: ModelPath | bytes,
    backend: str | None = None,
    *,
    metadata: Mapping[str, Any] | str | None = None,
    device: str = "cpu",
    action_space: Space | None = None,
) -> Model:
    """Opens a model and checks it by running it.

    `source` is a bundle, either of its files, a run, a bare `.onnx` file, or a model file's bytes.
    A run gives its last model, or its best if the latest evaluation scored lower.
    `metadata`, the content of a `metadata.json`, describes bytes or a bare file. `action_space`
    decodes the output of a model that does not give its own spaces.
    """
    file = None
    if isinstance(source, bytes | bytearray | memoryview):
        where, name, data, described = "The model's bytes", "model.onnx", bytes(source), None
    elif isinstance(source, str | os.PathLike):
        bundles = _choose_bundles(Path(source))
        if len(bundles) > 1:
            raise ModelError(
                f"{source} holds several policies. Load one: {', '.join(map(str, bundles.values()))}."
            )
        file, data, described = read_bundle(*bundles.values())
        where, name = str(file), file.name
    else:
        raise ModelError(f"A model is loaded from a path or from bytes, not from {type(source).__name__}.")
    try:
        if metadata is not None:
            described = (
                parse_metadata(metadata) if isinstance(metadata, str) else Metadata.from_json(metadata)
            )
        if described is None and data.startswith(ZIP_MARK):
            raise ModelError(explain_bare_archive(data))
        opened = make_backend(backend, described.model_type if described else "onnx", device)
        if described is None or described.model_type == "onnx":
            data = embed_weights(data, file)
        bare = described is None
        described = described or describe_graph(with_carry(opened.open(data, None, {})), name)
        model = Model(data, described, backend=opened, action_space=action_space)
        if (runner := model.policy.runner).roles.guessed and bare:  # Opening it is the check.
            logging.getLogger("relayrl").warning(
                '%s: the output "%s" is taken for the action, since no name says which it is (%s). If it is '
                'another, export that one as "action".',
                *(where, runner.first_output, ", ".join(port.name for port in runner.session.outputs)),
            )
    except ModelError as cause:
        if file is not None and find_format(file):
            raise ModelError(
                f"{file}: not a model that runs as it is, but a plugin recognises it. "
                f"If it holds a model, convert it with relayrl convert {file} FOLDER, and load that folder."
            ) from cause
        explained = explain_other_format(data, str(file or "FILE"))
        raise ModelError(f"{where}: {explained or cause}") from cause
    return model


def load_models(path: Path, backend: str | None = None) -> dict[str, Model]:
    """Every policy at `path`, by name."""
    return {name: load_model(bundle, backend) for name, bundle in _choose_bundles(path).items()}


def _choose_bundles(path: Path) -> dict[str, Path]:
    bundles = find_bundles(path)
    if explained := explain_choice(path):
        logging.getLogger("relayrl").warning("%s", explained)
    return bundles


def find_script(path: Path) -> Path | None:
    """The first TorchScript file at `path`. Such a file is code, and opening it runs that."""
    for bundle in find_bundles(path).values():
        file, _, described = read_bundle(bundle)
        if described is not None and described.model_type != "onnx":
            return file
    return None


def refuse_script(path: Path) -> None:
    if (script := find_script(path)) is not None:
        raise refusal(str(path), {"TorchScript": str(script)})


def with_origin(model: Model, origin: Mapping[str, Any]) -> Model:
    return replace_origin(model, {**origin_of(model), **origin})
