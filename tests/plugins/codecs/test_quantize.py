import functools

import numpy as np
import pytest
from hypothesis import given, strategies as st
from hypothesis.extra import numpy as arrays

from relayrl_core import Context, InputError
from tests.parts import chosen

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")
FORMATS = ["float16", "bfloat16", "int8_symmetric", "int8_asymmetric"]


@functools.cache
def quantizer(name):
    return chosen("codecs", name="quantize", format=name).build(Context())


def round_trip(name, array):
    data = quantizer(name).encode(array)
    # A receiver reads every format, whichever it would send.
    back = quantizer("float16").decode(data, array.dtype, array.shape)
    assert (back.dtype, back.shape) == (array.dtype, array.shape)
    return back, len(data)


def stated_bound(name, array):
    """The table in docs/transports.md."""
    x, kind = array.astype(np.longdouble), np.finfo(array.dtype)
    peak = np.abs(x).max(axis=0)
    rounding = 4 * kind.eps * peak + kind.smallest_subnormal
    return {
        "float16": np.maximum(np.abs(x) / 2**11, 2.0**-25),
        "bfloat16": np.maximum(np.abs(x) / 2**8, 2.0**-133),
        "int8_symmetric": peak / 254 + rounding,
        "int8_asymmetric": np.ptp(x, axis=0) / 510 + rounding,
    }[name]


@st.composite
def observations(draw):
    dtype = np.dtype(draw(st.sampled_from(["f2", "f4", "f8"])))
    shape = (draw(st.integers(1, 40)), *draw(arrays.array_shapes(min_dims=0, max_dims=2, max_side=3)))
    reach = draw(st.sampled_from([1.0, 60000.0, float(np.finfo(dtype).max)]))
    elements = st.floats(-reach, reach, width=8 * dtype.itemsize)
    return draw(arrays.arrays(dtype, shape, elements=elements))


@pytest.mark.slow
@pytest.mark.parametrize("name", FORMATS)
@given(observations())
def test_the_error_is_within_the_stated_bound_and_nothing_grows(name, array):
    back, size = round_trip(name, array)
    assert (np.abs(back.astype(np.longdouble) - array) <= stated_bound(name, array)).all()
    assert size <= array.nbytes


@pytest.mark.parametrize(("name", "size"), list(zip(FORMATS, [8001, 8001, 4017, 4033], strict=True)))
def test_each_feature_has_a_scale_of_its_own(name, size):
    array = (np.random.default_rng(0).normal(size=(1000, 4)) * [1e-3, 1, 30, 1e4]).astype(np.float32)
    back, sent = round_trip(name, array)
    assert sent == size
    worst = (np.abs(back - array) / stated_bound(name, array)).max(axis=0)
    assert ((worst > 0.9) & (worst <= 1)).all()


@pytest.mark.parametrize(
    ("name", "values", "expected"),
    [
        ("float16", [2049, 2051, 0.1], [2048, 2052, 1638 / 16384]),
        ("bfloat16", [257, 259, -1e30], [256, 260, -202 * 2.0**92]),
        ("int8_symmetric", [-254, 0, 2.9, 3.1], [-254, 0, 2, 4]),
        ("int8_asymmetric", [1000, 1510, 1002.9, 1003.1], [1000, 1510, 1002, 1004]),
    ],
)
def test_values_worked_by_hand(name, values, expected):
    back, _ = round_trip(name, np.array(values, np.float32))
    np.testing.assert_allclose(back, expected, rtol=2e-7)


@pytest.mark.parametrize("name", FORMATS[2:])
def test_constant_features_are_exact_in_int8(name):
    array = np.tile(np.float32([0, -0.1, 3e38, 1e-42]), (50, 1))
    back, size = round_trip(name, array)
    assert size < array.nbytes / 3
    np.testing.assert_array_equal(back, array)


@pytest.mark.parametrize(
    ("name", "array"),
    [
        ("float16", np.float32([0.1, 70000] * 20)),
        ("bfloat16", np.float64([0.1, 1e300] * 20)),
        ("int8_asymmetric", np.float32([-3e38, 0.1, 3e38] * 20)),
        ("int8_symmetric", np.float32([[0.1, 0.2, 0.3]])),
        ("int8_asymmetric", np.float32([[0.1, 0.2], [0.3, 0.4]])),
        *[(name, np.float32([0.1, bad] * 20)) for name in FORMATS for bad in (np.nan, -np.inf)],
        *[(name, np.zeros(shape, np.float32)) for name in FORMATS for shape in ((0, 4), (4, 0))],
    ],
)
def test_what_a_format_cannot_hold_or_shrink_goes_as_it_is(name, array):
    back, size = round_trip(name, array)
    assert size == array.nbytes
    np.testing.assert_array_equal(back, array)


@given(st.binary(max_size=40), st.integers(0, 4), arrays.array_shapes(min_dims=0, min_side=0, max_side=4))
def test_any_bytes_give_an_array_of_the_shape_or_a_refusal(data, number, shape):
    for length in range(len(data) + 1):
        try:
            back = quantizer("float16").decode(data[:length] + bytes([number]), np.dtype("f4"), shape)
        except InputError:
            continue
        assert (back.dtype, back.shape) == (np.float32, shape)
