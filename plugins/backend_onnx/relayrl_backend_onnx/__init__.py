"""The backend `onnx`, which runs models with onnxruntime."""

import attrs

from relayrl_core import Backend, Context, Offer, hookimpl

__all__: list[str] = []


@attrs.frozen
class OnnxConfig:
    pass


def build(config: OnnxConfig, context: Context) -> Backend:
    from relayrl_backend_onnx.backend import OnnxBackend

    return OnnxBackend(threads=context.threads or 1, device=context.device)


@hookimpl
def relayrl_backends() -> list[Offer]:
    return [Offer(name="onnx", config=OnnxConfig, build=build)]
