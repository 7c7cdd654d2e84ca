import pytest

from relayrl_nets.compiler import machine
from tests.plugins.nets.simulated_cuda import cuda  # noqa: F401

THIS_CPU = machine.this_cpu()


class WideTiles(machine.Cpu):
    """The tiles that AVX-512 gets, in this CPU's instructions."""

    tile = (12, 2)


CPUS = {"this_cpu": THIS_CPU, "wide_tiles": WideTiles(THIS_CPU.triple, THIS_CPU.name, THIS_CPU.features)}
if THIS_CPU.is_x86:
    CPUS["sse2"] = machine.Cpu(THIS_CPU.triple, "x86-64")
if "+avx2" in THIS_CPU.features:
    CPUS["avx2"] = machine.Cpu(THIS_CPU.triple, "x86-64-v3", "+avx,+avx2,+fma")


@pytest.fixture(params=CPUS, scope="module")
def each_cpu(request):
    """Has the compiled engine write code for each kind of CPU that this one can stand in for."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(machine, "this_cpu", lambda: CPUS[request.param])
        yield
