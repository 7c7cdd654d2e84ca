import numpy as np
import pytest

from relayrl_backend_torch import Compute, Kernel, NetworkConfig, Parameters, Symbol
from relayrl_core import Context

pytestmark = pytest.mark.usefixtures("small_chunks")


def make_parameters(threads=None):
    """With weights enough for a second thread."""
    arrays = {"a": np.arange(3.0), "b": np.ones((2, 3)), "rest": np.zeros(20_000)}
    return Parameters(arrays, Compute(Context(threads=threads), NetworkConfig()))


def test_each_operation_is_numpys():
    def operations(x, y, half):
        return [
            *(
                x + y,
                1 - x,
                x * half,
                x / y,
                2 / y,
                -x,
                x <= y,
                x.abs(),
                x.exp(),
                y.log(),
                y.sqrt(),
                x.tanh(),
            ),
            *(x.minimum(y), x.maximum(0), x.sum(), x[1:], Symbol.join([y, x[-1:]]), x.log_softmax(), x, x),
        ], {}

    rng = np.random.default_rng(0)
    x, y = rng.standard_normal((3, 50)), rng.uniform(0.1, 1, (1, 50))
    expected = [
        *(
            x + y,
            1 - x,
            x / 2,
            x / y,
            2 / y,
            -x,
            x <= y,
            abs(x),
            np.exp(x),
            np.log(y),
            np.sqrt(y),
            np.tanh(x),
        ),
        *(np.minimum(x, y), np.maximum(x, 0), x.sum(0)[None], x[1:], y, x[-1:]),
        *(x - np.log(np.exp(x).sum(0)), x, x),
    ]
    found = Kernel(make_parameters(), operations)(x, y[0], 0.5)
    np.testing.assert_allclose(found, np.concatenate(expected), rtol=1e-5, atol=1e-6)


def test_a_call_sees_the_present_weights_and_numbers_and_keeps_no_hold_on_its_answer():
    parameters = make_parameters()
    weights = Symbol.watching(parameters["a"])
    kernel = Kernel(parameters, lambda x, factor, negate: ([-x if negate else weights * x * factor], {}))
    first = kernel(np.ones(2), 1.0, False)
    parameters["a"][:] += 1
    assert kernel(np.ones(2), 10.0, False).tolist() == [[10, 10], [20, 20], [30, 30]]
    assert kernel(np.ones(2), 10.0, True).tolist() == [[-1, -1]]
    assert first.tolist() == [[0, 0], [1, 1], [2, 2]]


@pytest.mark.parametrize("functions", [1, 2])
@pytest.mark.parametrize("rows", [1, 33, 200, 1001])
def test_gradients_are_sums_over_all_rows_and_the_same_on_one_thread_as_on_two(rows, functions):
    x = np.random.default_rng(0).standard_normal((3, rows), np.float32)
    pair = (lambda x: ([x[:1]], {"a": x.sum_rows()}), lambda x: ([x[1:]], {"b": x[:2] @ x.T}))
    results = []
    for threads in (1, 2):
        parameters = make_parameters(threads)
        parameters.gradients[:] = 7
        kernel = Kernel(
            parameters, *(pair if functions == 2 else [lambda x: ([x], pair[0](x)[1] | pair[1](x)[1])])
        )
        for _ in range(2):
            with parameters.compute.learning():
                np.testing.assert_array_equal(kernel(x), x)
        np.testing.assert_allclose(parameters.gradient("a"), x.sum(axis=1), atol=1e-3)
        np.testing.assert_allclose(parameters.gradient("b"), x[:2] @ x.T, atol=1e-3)
        assert (parameters.gradient("rest") == 7).all()
        results.append(parameters.gradients)
    np.testing.assert_array_equal(*results)


@pytest.mark.parametrize(
    ("function", "error", "expected"),
    [
        (lambda x: ([x if x <= 0 else -x], {}), TypeError, "no value to branch on"),
        (lambda x: ([np.ones((3, 1)) * x], {}), TypeError, "An array cannot meet a symbol"),
        (lambda x: ([x + x[:2]], {}), ValueError, "do not broadcast"),
        (lambda x: ([x @ x], {}), ValueError, "cannot be multiplied"),
        (lambda x: ([x.sum_rows()], {}), ValueError, "an entry per row"),
        (lambda x: ([], {"a": x}), ValueError, 'gradient of "a"'),
        (lambda x: ([x * Symbol.watching(np.ones(3))], {}), TypeError, "contiguous float32"),
    ],
)
def test_a_mistake_in_the_function_is_named(function, error, expected):
    with pytest.raises(error, match=expected):
        Kernel(make_parameters(), function)(np.ones((3, 4)))
