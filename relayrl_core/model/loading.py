"""The one way from a path or bytes to a checked `Model`."""

import functools
import json
import logging
import os
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from relayrl_core.config.config import Choice
from relayrl_core.data.files import read_text
from relayrl_core.data.layout import Space
from relayrl_core.data.metrics import format_figure
from relayrl_core.errors import ModelError
from relayrl_core.model.backend import Backend
from relayrl_core.model.bundle import LEAD_FILE, find_bundles, models_folder, parse_metadata, read_bundle
from relayrl_core.model.metadata import Metadata
from relayrl_core.model.model import SOLE_POLICY, Model
from relayrl_core.plugins.offer import Context
from relayrl_core.plugins.registry import registry

ModelSource = Model | str | os.PathLike[str]


def make_backend(name: str | None, model: Model | None = None, device: str | None = None) -> Backend:
    """The named backend. Without a name, the one that `model` was loaded on, or else the default for its type."""
    if model is not None and model.backend is not None and name is None and device in (None, "cpu"):
        return model.backend
    return _new_backend(name, model.metadata if model else None, device or "cpu")


def _new_backend(name: str | None, metadata: Metadata | None, device: str) -> Backend:
    name = name or ("torch" if metadata and metadata.model_type == "pt" else "onnx")
    backend: Backend = Choice.default("backend", name, "The backend").build(Context(device=device))
    return backend


def load_models(source: ModelSource, backend: str | None = None, trust: bool = True) -> dict[str, Model]:
    """Every policy of a run or a bundle, by name. TorchScript is code, and is refused without `trust`."""
    if isinstance(source, Model):
        return {SOLE_POLICY: source}
    if not isinstance(source, str | os.PathLike):
        raise ModelError(f"A model is a Model or a path, such as result.model, not {type(source).__name__}.")
    found = {name: read_bundle(bundle) for name, bundle in _choose_bundles(Path(source)).items()}
    for file, _, metadata in found.values():
        if not trust and metadata is not None and metadata.model_type != "onnx":
            raise ModelError.untrusted(str(source), {"TorchScript": str(file)})
    return {name: _load(*parts, backend, "cpu", None) for name, parts in found.items()}


def load_model(
    source: str | os.PathLike[str] | bytes,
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
    if isinstance(source, bytes | bytearray | memoryview):
        return _load(None, bytes(source), metadata, backend, device, action_space)
    if not isinstance(source, str | os.PathLike):
        raise ModelError(f"A model is loaded from a path or from bytes, not from {type(source).__name__}.")
    if len(bundles := _choose_bundles(Path(source))) > 1:
        raise ModelError(
            f"{source} holds several policies. Load one: {', '.join(map(str, bundles.values()))}."
        )
    file, data, stored = read_bundle(*bundles.values())
    return _load(file, data, stored if metadata is None else metadata, backend, device, action_space)


def _choose_bundles(path: Path) -> dict[str, Path]:
    """`find_bundles`, with a warning if `path` is a run whose best model is taken in place of its last."""
    bundles = find_bundles(path)
    if models_folder(path) == (best := path / "best"):
        last = path / "model"
        try:
            lead = json.loads(read_text(best / LEAD_FILE, ModelError))
            scores = [format_figure(float(lead[key])) for key in ("best_return", "latest_return")]
        except (ValueError, TypeError, KeyError, RecursionError) as cause:
            raise ModelError(
                f"{best / LEAD_FILE} is damaged. Give {best} for the best model, or {last} for the last."
            ) from cause
        logging.getLogger("relayrl").warning(
            "Using %s, which scored %s, while the run's latest evaluation scored %s. For the last model, give %s.",
            best,
            *scores,
            last,
        )
    return bundles


def _load(
    file: Path | None, data: bytes, metadata: Any, backend: str | None, device: str, actions: Space | None
) -> Model:
    """`metadata` is a `Metadata`, its JSON as text or as a mapping, or None for a bare file."""
    hook = registry().hook
    try:
        if not isinstance(metadata, Metadata | None):
            metadata = parse_metadata(metadata) if isinstance(metadata, str) else Metadata.from_json(metadata)
        opened = functools.cache(functools.partial(_new_backend, backend, metadata, device))
        described = hook.relayrl_describe_model(data=data, metadata=metadata, file=file, backend=opened)
        whole, metadata = described or (data, metadata)
        model = Model(whole, metadata, backend=opened(), action_space=actions)
        model.policy  # noqa: B018 (Opening the policy checks the model.)
    except ModelError as cause:
        where = file or "The model's bytes"
        explained = hook.relayrl_explain_model(data=data, file=file) or cause
        raise ModelError(f"{where}: {explained}") from cause
    return model


def assign_policies(agents: Collection[str], models: Mapping[str, Model]) -> dict[str, str]:
    """The name of the policy that plays each agent."""
    if len(models) == 1:
        return dict.fromkeys(agents, next(iter(models)))
    played = {a: name for name, m in models.items() if m.metadata.meaning for a in m.metadata.meaning.agents}
    if missing := [agent for agent in agents if agent not in played]:
        raise ModelError(f"No policy plays {', '.join(missing)}. Use models trained on this environment.")
    return {agent: played[agent] for agent in agents}
