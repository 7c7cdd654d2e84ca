"""Works out the metadata of a bare model file from its own graph."""

import logging
import math
from collections.abc import Callable
from pathlib import Path

import numpy as np

from relayrl_core import Backend, Metadata, ModelError, Port, Session
from relayrl_core.builtin.foreign.conventions import Roles, find_roles
from relayrl_core.builtin.foreign.onnx_file import embed_weights
from relayrl_core.builtin.foreign.other_formats import ZIP_MARK, explain_bare_archive
from relayrl_core.builtin.foreign.recurrent import with_carry

LARGEST_OBSERVATION = 1 << 25


def _describe_graph(session: Session, file: Path | None) -> Metadata:
    roles = find_roles(session)
    if roles.guessed:
        logging.getLogger("relayrl").warning(
            '%s: the output "%s" is taken for the action, since no name says which it is (%s). If it is '
            'another, export that one as "action".',
            *(
                file or "The model's bytes",
                roles.actions[0].name,
                ", ".join(port.name for port in session.outputs),
            ),
        )
    ports = (roles.observations[0], roles.actions[0])
    for port in ports:
        if port.dtype not in Metadata.dtypes:
            raise ModelError(
                f'"{port.name}" is {port.dtype}. Export it as one of {", ".join(Metadata.dtypes)}.'
            )
    return Metadata(
        model_file=file.name if file and Metadata.is_file_name(file.name) else "model.onnx",
        input_dtype=ports[0].dtype,
        output_dtype=ports[1].dtype,
        input_shape=one_row(ports[0]) or (1,),
        output_shape=(_try_shape(session, roles) if is_open(ports[1]) else one_row(ports[1])) or (1,),
    )


def is_open(port: Port) -> bool:
    return port.shape is None or None in port.shape[1:]


def one_row(port: Port) -> tuple[int, ...]:
    if is_open(port):
        raise ModelError(f'the graph leaves the shape of "{port.name}" open. Put a metadata.json beside it.')
    shape = tuple(n or 1 for n in port.shape or ())
    if math.prod(shape) > LARGEST_OBSERVATION:
        raise ModelError(f'"{port.name}" has shape {list(shape)}, which is too large. Export a smaller one.')
    return shape


def _try_shape(session: Session, roles: Roles) -> tuple[int, ...]:
    """The action's shape, found by running a graph that does not state the shape."""
    inputs = {
        port.name: np.full(one_row(port), port is roles.mask, port.array_dtype)
        for port in session.inputs
        if not port.optional and port.dtype in Metadata.dtypes
    }
    try:
        return tuple(session.run([roles.actions[0].name], inputs)[0].shape)
    except Exception as cause:
        raise ModelError(f"The model failed to run: {cause}") from cause


def describe(
    data: bytes, metadata: Metadata | None, file: Path | None, backend: Callable[[], Backend]
) -> tuple[bytes, Metadata]:
    """The model with its weights inside, and its metadata."""
    if metadata is None and data.startswith(ZIP_MARK):
        raise ModelError(explain_bare_archive(data))
    if metadata is None or metadata.model_type == "onnx":
        data = embed_weights(data, file)
    return data, metadata or _describe_graph(with_carry(backend().open(data, None, {})), file)
