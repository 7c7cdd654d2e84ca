"""The backend `numpy`, which runs ONNX models on machines without onnxruntime."""

from relayrl_core import Backend, ConfigError, Context, Offer, hookimpl

__all__: list[str] = []


def build(_: object, context: Context) -> Backend:
    if context.device not in ("cpu", "auto"):
        raise ConfigError(
            f'The device is "{context.device}", but NumPy runs only on "cpu". Change the device or backend.'
        )
    from relayrl_backend_numpy.backend import NumpyBackend

    return NumpyBackend()


@hookimpl
def relayrl_backends() -> list[Offer]:
    return [Offer(name="numpy", config=None, build=build)]
