"""The tests that every backend for ONNX models must pass."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from relayrl_core.data.arrays import Floats
from relayrl_core.errors import ModelError
from relayrl_core.model.backend import Backend, Port, Session
from relayrl_core.model.metadata import Metadata
from relayrl_core.model.model import Model
from relayrl_core.plugins.offer import Context
from relayrl_core.testing.graph import WEIGHT, linear_graph

_METADATA = Metadata(input_dtype="float32", output_dtype="float32", input_shape=(1, 3), output_shape=(1, 2))


def _rows(count: int) -> Floats:
    """Small whole numbers, whose products are exact."""
    return np.random.default_rng(count).integers(1, 9, (count, 3)).astype(np.float32)


class BackendSuite:
    """Inherit it in a class named `Test...`, and give that a fixture `build_backend`.

    The fixture is a function from a `Context` to a `Backend`.
    """

    @pytest.fixture
    def backend(self, build_backend: Callable[[Context], Backend]) -> Backend:
        return build_backend(Context())

    @pytest.fixture
    def opened(self, backend: Backend) -> Session:
        return backend.open(linear_graph(), None, {})

    def test_ports_describe_the_graph(self, opened: Session) -> None:
        assert set(opened.inputs) == {
            Port("input", "float32", (None, 3)),
            Port("shift", "float32", (2,), True),
        }
        assert list(opened.outputs) == [Port(name, "float32", (None, 2)) for name in ("output", "product")]

    @pytest.mark.parametrize("count", [1, 2, 100])
    def test_a_model_runs_on_any_number_of_rows(self, backend: Backend, count: int) -> None:
        model = Model(linear_graph(), _METADATA, backend=backend)
        np.testing.assert_array_equal(model.forward(_rows(count)), _rows(count) @ WEIGHT, strict=True)

    def test_an_actor_gets_an_answer_for_each_observation(self, backend: Backend) -> None:
        """This goes through `bind`, if the session has that method."""
        policy = Model(linear_graph(), _METADATA).open(backend)
        actions = [policy.act(row, None, None)[1] for row in _rows(3)]
        np.testing.assert_array_equal([action.output for action in actions], _rows(3) @ WEIGHT)

    def test_outputs_come_in_the_order_asked(self, opened: Session) -> None:
        inputs = {"input": _rows(2), "shift": np.ones(2, np.float32)}
        product = _rows(2) @ WEIGHT
        np.testing.assert_array_equal(opened.run(["product", "output"], inputs), [product, product + 1])
        np.testing.assert_array_equal(opened.run(["output"], inputs), [product + 1])

    def test_a_later_call_changes_no_earlier_result(self, opened: Session) -> None:
        rows = _rows(2)
        (first,) = opened.run(["output"], {"input": rows})
        rows += 1
        opened.run(["output"], {"input": rows})
        np.testing.assert_array_equal(first, _rows(2) @ WEIGHT)

    def test_a_session_sees_its_weights_change(self, backend: Backend, opened: Session) -> None:
        weight = np.ones_like(WEIGHT)
        live = backend.open(linear_graph(), None, {"weight": weight})
        for _ in range(2):
            np.testing.assert_array_equal(live.run(["output"], {"input": _rows(2)})[0], _rows(2) @ weight)
            weight += 1
        np.testing.assert_array_equal(opened.run(["output"], {"input": _rows(2)})[0], _rows(2) @ WEIGHT)

    def test_threads_may_share_a_session(self, opened: Session) -> None:
        with ThreadPoolExecutor(8) as pool:
            results = pool.map(lambda count: opened.run(["output"], {"input": _rows(count)}), range(1, 200))
            for count, (result,) in enumerate(results, 1):
                np.testing.assert_array_equal(result, _rows(count) @ WEIGHT)

    @pytest.mark.parametrize("data", [b"", b"no model", linear_graph()[:50]], ids=["empty", "text", "cut"])
    def test_a_damaged_file_is_a_model_error(self, backend: Backend, data: bytes) -> None:
        with pytest.raises(ModelError):
            backend.open(data, None, {})

    def test_no_other_file_is_read(
        self, backend: Backend, tmp_path: Path, monkeypatch: pytest.MonkeyPatch
    ) -> None:
        (tmp_path / "weight.bin").write_bytes(WEIGHT.tobytes())
        monkeypatch.chdir(tmp_path)
        with pytest.raises(ModelError):
            backend.open(linear_graph("weight.bin"), None, {})
