"""The format `source`: a policy as one file of C, JavaScript or C#, which runs without a runtime.

`lowering` walks the ONNX graph once, and gives a `Program`: calls to a few kernels over one array of floats.
`printers` writes those calls in each language, around the kernels in `templates`.
"""

from typing import Any

from relayrl_core import Context, Format, Layout, Model, Offer, hookimpl

__all__ = ["program_as_json"]


def program_as_json(model: Model, observations: Layout | None = None) -> dict[str, Any]:
    """The model's network as data, for a client that samples its own actions. Raises `ModelError`.

    `observations` lays out the input, if that has privileged keys beside the model's own.
    """
    from relayrl_format_source.lowering import lower_for_sampling

    return lower_for_sampling(model, observations).to_json()


def build(_: object, context: Context) -> Format:
    from relayrl_format_source.format import SourceFiles

    return SourceFiles()


@hookimpl
def relayrl_formats() -> list[Offer]:
    return [Offer(name="source", config=None, build=build)]
