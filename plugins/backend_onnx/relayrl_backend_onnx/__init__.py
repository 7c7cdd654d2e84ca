"""The backend `onnx`, which runs models with onnxruntime."""

from relayrl_core import Backend, Context, Offer, hookimpl

__all__: list[str] = []


def build(_: object, context: Context) -> Backend:
    from relayrl_backend_onnx.backend import OnnxBackend

    return OnnxBackend(threads=context.threads or 1, device=context.device)


@hookimpl
def relayrl_backends() -> list[Offer]:
    return [Offer(name="onnx", config=None, build=build)]
