import threading

import attrs
import pytest

from relayrl_core import Agent, Offer, load_model, registry
from relayrl_core.plugins.registry import Entry
from tests.tasks import linear_onnx


@pytest.fixture
def agent():
    with Agent({"sinks": [{"name": "memory"}]}, model=load_model(linear_onnx())) as agent:
        yield agent


class Gate:
    """A third party's sink, which a test can hold up or break."""

    def __init__(self):
        self.open, self.broken, self.stored = threading.Event(), False, []
        self.open.set()

    def write(self, trajectory):
        assert self.open.wait(60)
        if self.broken:
            raise OSError(28, "No space left on device")
        self.stored.append(trajectory)

    def flush(self):
        pass

    def close(self):
        pass


@pytest.fixture
def gate():
    gate = Gate()
    entry = Entry("sink", Offer("gate", attrs.make_class("GateConfig", []), lambda *_: gate), "tests")
    registry().entries.append(entry)
    yield gate
    registry().entries.remove(entry)
