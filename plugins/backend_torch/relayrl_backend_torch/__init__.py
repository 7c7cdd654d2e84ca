"""The backend `torch`, which runs TorchScript. Installing it also brings what the toolkit's `torch` engine needs."""

import attrs

from relayrl_core import Backend, Context, Offer, hookimpl

__all__: list[str] = []


@attrs.frozen
class TorchConfig:
    pass


def build(config: TorchConfig, context: Context) -> Backend:
    from relayrl_backend_torch.script import ScriptBackend

    return ScriptBackend(context.device)


@hookimpl
def relayrl_backends() -> list[Offer]:
    return [Offer(name="torch", config=TorchConfig, build=build)]
