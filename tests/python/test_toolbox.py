"""Each binding passes its arguments on in the right places. The C++ tests check the arithmetic."""

import numpy as np
import pytest
import torch

import rondo
from rondo import init


def empty(*shape):
    return np.full(shape, np.nan, np.float32)


def counting(*shape):
    return init.sequential(empty(*shape))


def test_the_generator():
    generator = rondo.Generator(3)
    saved = generator.state
    first = generator.uniform(empty(10_000), 2, 4)
    assert 2 <= first.min() < 2.01 and 3.99 < first.max() < 4
    normal = generator.gaussian(empty(10_000), mean=5, deviation=2)
    assert (normal.mean(), normal.std()) == pytest.approx((5, 2), abs=0.1)
    assert generator.add_gaussian_noise(normal, 1.5).std() == pytest.approx(2.5, abs=0.1)
    assert generator.binarize(first / 10, empty(10_000)).mean() == pytest.approx(0.3, abs=0.02)
    generator.state = saved
    assert np.array_equal(generator.uniform(empty(10_000), 2, 4), first)


def test_uniform_values_do_not_depend_on_the_device(device):
    values = rondo.Generator(3).uniform(torch.empty(7, 9, device=device))
    assert np.array_equal(values.cpu(), rondo.Generator(3).uniform(empty(7, 9)))


@pytest.mark.parametrize(
    ("initialise", "options", "variance"),
    [
        (init.kaiming_normal, {}, 2 / 100),
        (init.kaiming_uniform, {"gain": 1, "fan": "out"}, 1 / 400),
        (init.xavier_normal, {}, 2 / 500),
        (init.xavier_uniform, {"gain": 3}, 18 / 500),
        (init.orthogonal, {"gain": 2}, 4 / 400),
    ],
)
def test_random_initialisers(initialise, options, variance):
    values = initialise(empty(400, 100), rondo.Generator(), **options)
    assert values.var() == pytest.approx(variance, rel=0.03)


def test_fixed_initialisers():
    assert np.array_equal(init.identity(empty(2, 3), 2), 2 * np.eye(2, 3))
    assert init.sequential(empty(3), start=5, step=2).tolist() == [5, 7, 9]
    assert init.constant(rondo.empty([2], "f64"), 0.1).tolist() == [0.1, 0.1]
    assert rondo.zeros([2], np.int32).tolist() == [0, 0]
    (layer,) = init.make_weights(rondo.Spec("lstm", 3, 2), rondo.Generator(), forget_bias=1)
    assert (layer["bias_ih"] + layer["bias_hh"])[2:4] == pytest.approx([1, 1])


def test_layout():
    matrix = counting(2, 6)
    assert np.array_equal(rondo.copy(matrix, np.empty((6, 2), np.float16).T), matrix)
    assert np.array_equal(rondo.transposed(matrix), matrix.T)
    assert np.array_equal(rondo.transpose_in_place(matrix.copy()), matrix.T)
    parts = rondo.split(matrix, [1, 5], axis=1)
    assert np.array_equal(rondo.concatenate(parts[::-1], axis=1), np.roll(matrix, -1, axis=1))
    with pytest.raises(rondo.Error):
        rondo.split(matrix, 4, axis=1)


def test_weights_from_other_libraries():
    gates = [{"weight_ih": counting(1, 1) * n, "weight_hh": counting(1, 1)} for n in (1, 2, 3)]
    assert rondo.weights_from_gates("gru", gates, "onnx")["weight_ih"].tolist() == [[2], [1], [3]]
    spec = rondo.Spec("lstm", 3, 2)
    layer = rondo.import_weights(spec, 0, "keras", counting(3, 8), counting(2, 8), counting(8))
    assert np.array_equal(layer["weight_ih"], counting(3, 8).T)
    assert np.array_equal(layer["weight_hh"], counting(2, 8).T)


def test_arithmetic():
    a, b = counting(3, 2) - 3, counting(3, 2)
    assert np.array_equal(rondo.add(a, b, empty(3, 2), scale=2), a + 2 * b)
    assert np.array_equal(rondo.multiply(a, b, empty(3, 2)), a * b)
    assert np.array_equal(rondo.activate("relu", a, empty(3, 2), leak=0.5), np.maximum(a, a / 2))
    y = rondo.activate("tanh", a, empty(3, 2))
    slope = rondo.activation_slope("tanh", y, empty(3, 2))
    np.testing.assert_allclose(slope, 1 - np.tanh(a) ** 2, atol=1e-6)
    product = rondo.gemm(a, b, counting(2, 2), transpose_a=True, alpha=2, beta=3)
    assert np.array_equal(product, 2 * a.T @ b + 3 * counting(2, 2))
