"""`metadata.json`: the Rust crate's seven fields, and our own under `relayrl`."""

import typing
import unicodedata
from collections.abc import Mapping
from pathlib import PureWindowsPath
from typing import Any, ClassVar

import attrs

from relayrl_core.data.spaces import Spaces
from relayrl_core.errors import InputError, ModelError
from relayrl_core.model.head import HeadKind

FORMAT_VERSION = 2
DTYPES = {
    "F16": "float16",
    "F32": "float32",
    "F64": "float64",
    "Bf16": "bfloat16",
    "Bool": "bool",
    "I8": "int8",
    "I16": "int16",
    "I32": "int32",
    "I64": "int64",
    "U8": "uint8",
}
_ONLY_IN_TCH = ("Bf16", "U8")
_MOST_AXES = 32


@attrs.frozen(kw_only=True)
class Meaning:
    """What a model's inputs and outputs stand for. Bundles from elsewhere have none."""

    spaces: Spaces
    head: HeadKind
    epsilon: float = 0.0
    """The share of actions that a sampling actor draws uniformly."""
    agents: tuple[str, ...] = ()
    """The agents that the model plays, in an environment with several."""
    origin: Mapping[str, Any] = attrs.field(factory=dict, eq=False)
    """Where the model came from: the algorithm, the `env` table, the step count."""
    noise_correlation: float = 0.0
    """How much of a sampling actor's normal draw carries over to its next step."""
    carry_size: int = 0
    """Above 0 for a recurrent policy."""
    history: int = 0
    """How many earlier steps the carry holds. If any, it ends with the last action, leaf by leaf."""


@attrs.frozen(kw_only=True)
class Metadata:
    dtypes: ClassVar = tuple(DTYPES.values())

    model_file: str = "model.onnx"
    model_type: str = "onnx"
    input_dtype: str
    """A NumPy name, or "bfloat16"."""
    output_dtype: str
    input_shape: tuple[int, ...]
    output_shape: tuple[int, ...]
    default_device: str | None = "cpu"
    family: str = "NdArray"
    """The Rust tensor backend that the dtypes are tagged with."""
    meaning: Meaning | None = None

    @staticmethod
    def is_file_name(name: str) -> bool:
        """Whether `name` is a plain file name, as `model_file` must be."""
        # A Windows path takes both kinds of slash and a drive as separators, so it is the stricter test.
        return (
            name.lower() not in ("", "..", "metadata.json")
            and not any(unicodedata.category(letter) in ("Cc", "Cs") for letter in name)
            and PureWindowsPath(name).name == name
        )

    def to_json(self) -> dict[str, Any]:
        tags = [
            next(tag for tag in DTYPES if DTYPES[tag] == d) for d in (self.input_dtype, self.output_dtype)
        ]
        family = "Tch" if any(tag in _ONLY_IN_TCH for tag in tags) else self.family
        kind, _, index = (self.default_device or "").partition(":")
        fields: dict[str, Any] = {
            "model_file": self.model_file,
            "model_type": self.model_type,
            "input_dtype": {family: tags[0]},
            "output_dtype": {family: tags[1]},
            "input_shape": list(self.input_shape),
            "output_shape": list(self.output_shape),
            "default_device": {"Cuda": int(index or 0)} if kind == "cuda" else kind.capitalize() or None,
        }
        if self.meaning:
            fields["relayrl"] = {
                "format_version": FORMAT_VERSION,
                "noise_correlation": self.meaning.noise_correlation,
                "carry_size": self.meaning.carry_size,
                "history": self.meaning.history,
                "spaces": self.meaning.spaces.to_json(),
                "head": self.meaning.head,
                "epsilon": self.meaning.epsilon,
                "agents": list(self.meaning.agents),
                "origin": dict(self.meaning.origin),
            }
        return fields

    @classmethod
    def from_json(cls, fields: Any) -> "Metadata":
        if not isinstance(fields, Mapping):
            raise ModelError("the metadata must be a JSON object with the fields of a bundle.")
        meaning = None if fields.get("relayrl") is None else _read_meaning(fields["relayrl"])
        name = fields.get("model_file")
        if not isinstance(name, str) or not cls.is_file_name(name):
            raise _wrong(
                fields, "model_file", "the name of a file beside metadata.json, not outside its folder"
            )
        if fields.get("model_type") not in ("onnx", "pt"):
            raise _wrong(fields, "model_type", '"onnx" or "pt"')
        family, input_dtype = _read_dtype(fields, "input_dtype")
        return cls(
            model_file=name,
            model_type=fields["model_type"],
            input_dtype=input_dtype,
            output_dtype=_read_dtype(fields, "output_dtype")[1],
            input_shape=_read_shape(fields, "input_shape"),
            output_shape=_read_shape(fields, "output_shape"),
            default_device=_read_device(fields),
            family=family,
            meaning=meaning,
        )


def _wrong(fields: Mapping[str, Any], key: str, wanted: str) -> ModelError:
    found = f"{fields[key]!r:.200}" if key in fields else "missing"
    return ModelError(f"{key} is {found}, but it must be {wanted}.")


def _read_dtype(fields: Mapping[str, Any], key: str) -> tuple[str, str]:
    match fields.get(key):
        case {"NdArray": str(tag)} if tag in DTYPES:
            return "NdArray", DTYPES[tag]
        case {"Tch": str(tag)} if tag in DTYPES:
            return "Tch", DTYPES[tag]
    raise _wrong(
        fields, key, f'like {{"NdArray": "F32"}} or {{"Tch": "F32"}}, with one of {", ".join(DTYPES)}'
    )


def _read_shape(fields: Mapping[str, Any], key: str) -> tuple[int, ...]:
    shape = fields.get(key)
    if not isinstance(shape, list | tuple) or not shape or not all(type(n) is int and n > 0 for n in shape):
        raise _wrong(fields, key, "a list of positive whole numbers, such as [1, 8]")
    if len(shape) > _MOST_AXES:
        raise _wrong(fields, key, f"a list of at most {_MOST_AXES} axes")
    return tuple(shape)


def _read_device(fields: Mapping[str, Any]) -> str | None:
    match fields.get("default_device"):
        case None:
            return None
        case str(name) if name.lower() in ("cpu", "mps"):
            return name.lower()
        case {"Cuda": int(index)} | {"cuda": int(index)} if type(index) is int and index >= 0:
            return f"cuda:{index}"
    raise _wrong(fields, "default_device", '"Cpu", {"Cuda": 0}, "Mps" or null')


def _read_meaning(fields: Any) -> Meaning:
    if not isinstance(fields, Mapping) or type(version := fields.get("format_version")) is not int:
        raise ModelError("the relayrl field has no format_version. Restore the file, or remove the field.")
    if version > FORMAT_VERSION:
        raise ModelError(
            f"the bundle has format version {version}, and this release reads up to {FORMAT_VERSION}. "
            "Upgrade relayrl-core."
        )
    if version < 1:
        raise _wrong(fields, "format_version", "at least 1")
    if fields.get("head") not in typing.get_args(HeadKind):
        raise _wrong(fields, "head", " or ".join(typing.get_args(HeadKind)))
    epsilon, agents, origin = fields.get("epsilon", 0.0), fields.get("agents", []), fields.get("origin", {})
    if isinstance(epsilon, bool) or not isinstance(epsilon, int | float) or not 0 <= epsilon <= 1:
        raise _wrong(fields, "epsilon", "a number from 0 to 1")
    correlation = fields.get("noise_correlation", 0.0)
    if type(correlation) not in (int, float) or not 0 <= correlation <= 1:
        raise _wrong(fields, "noise_correlation", "a number from 0 to 1")
    for key, count in (counts := {key: fields.get(key, 0) for key in ("carry_size", "history")}).items():
        if type(count) is not int or count < 0:
            raise _wrong(fields, key, "a whole number")
    if not isinstance(agents, list) or not all(isinstance(agent, str) for agent in agents):
        raise _wrong(fields, "agents", "a list of names")
    if not isinstance(origin, Mapping):
        raise _wrong(fields, "origin", "an object")
    try:
        spaces = Spaces.from_json(fields.get("spaces"))
    except InputError as cause:
        raise ModelError(f"relayrl.spaces cannot be read. {cause}") from cause
    if counts["history"] and counts["carry_size"] < sum(leaf.size for leaf in spaces.actions.leaves.values()):
        raise _wrong(fields, "history", "0, since the carry is too small to hold an action")
    return Meaning(
        spaces=spaces,
        head=fields["head"],
        epsilon=epsilon,
        agents=tuple(agents),
        origin=origin,
        noise_correlation=correlation,
        **counts,
    )
