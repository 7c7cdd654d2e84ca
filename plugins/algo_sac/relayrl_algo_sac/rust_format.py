"""The Rust agent's checkpoints, for `inspect` and `convert`."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from relayrl_algo_sac.rust_file import is_checkpoint, read_checkpoint
from relayrl_core import InputError, Trajectory


class RustCheckpoints:
    def recognises(self, path: Path) -> bool:
        return is_checkpoint(path)

    def describe(self, path: Path) -> Mapping[str, Any]:
        checkpoint = read_checkpoint(path)
        header, tensors = checkpoint.header, checkpoint.tensors

        def count(*prefixes: str) -> int:
            return sum(tensor.size for name, tensor in tensors.items() if name.startswith(prefixes))

        return {
            "kind": "Rust SAC checkpoint",
            "algorithm": header.get("algorithm", "SAC"),
            "state_dim": checkpoint.inputs,
            "num_actions": checkpoint.choices,
            "num_params": checkpoint.parameters,
            "hidden": list(checkpoint.hidden),
            "parameter_count": count(""),
            "actor_parameter_count": count("actor."),
            "episodes": header.get("training_episodes"),
            **{key: header.get(key) for key in ("training_date", "version", "hyperparameters")},
        }

    def convert(self, source: Path, target: Path) -> Sequence[str]:
        if target.is_symlink() or (target.exists() and (not target.is_dir() or any(target.iterdir()))):
            raise InputError(f"{target} already exists. Remove it, or give another name.")
        checkpoint = read_checkpoint(source)
        from relayrl_algo_sac.rust_bundle import to_model  # Imports onnx, which `inspect` can do without.

        to_model(checkpoint).save(target)
        notes = [
            "The critics are left behind, since they learned from targets that never moved.",
            "The temperature is left behind, since it was never trained.",
        ]
        if checkpoint.unknown:
            notes.append(f"These unknown tensors are left behind: {', '.join(checkpoint.unknown)}.")
        return [
            *notes,
            "To train on, give this folder as run.start_from, and in [algorithm.network] set "
            f'hidden = {list(checkpoint.hidden)}, activation = "relu" and layer_norm = true.',
        ]

    def trajectories(self, path: Path) -> Iterator[Trajectory]:
        raise InputError(f"{path} is a checkpoint, and holds no trajectories. Give CSV or Arrow files.")
