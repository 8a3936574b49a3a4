import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import rotaq

METHODS = ["trellis", "unbiased", "mse", "prod"]
ROTATIONS = ["hadamard", "dense", "padded_hadamard", "rotor"]


def gaussian(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, dtype=np.float32)


@settings(max_examples=150, deadline=None, derandomize=True)
@given(
    dim=st.integers(1, 300),
    bits=st.sampled_from([1, 1.5, 2, 2.5, 3, 4, 5, 6.25, 8]),
    method=st.sampled_from(METHODS),
    rotation=st.sampled_from(ROTATIONS),
    rows=st.integers(0, 40),
)
def test_inner_products_are_those_of_the_decoded_rows(dim, bits, method, rotation, rows):
    quantizer = rotaq.Quantizer(dim, bits, method, rotation)
    x, queries = gaussian(rows, dim), gaussian(3, dim, seed=1)
    codes = quantizer.encode(x)
    assert codes.shape == (rows, quantizer.code_size)
    np.testing.assert_allclose(
        quantizer.inner_products(queries, codes),
        queries @ quantizer.decode(codes).T,
        atol=2e-3 * dim**0.5 + 0.01,
    )


def test_mse_is_the_papers_method():
    quantizer = rotaq.Quantizer(96, 3, "mse", "dense")
    x = gaussian(50, 96)
    x /= np.linalg.norm(x, axis=1, keepdims=True)
    matrix = quantizer.rotate(np.eye(96))
    np.testing.assert_allclose(matrix @ matrix.T, np.eye(96), atol=1e-5)
    nearest = np.abs((x @ matrix)[..., None] - quantizer.codebook).argmin(axis=-1)
    same = np.isclose(
        quantizer.decode(quantizer.encode(x)) @ matrix, quantizer.codebook[nearest], atol=1e-5
    )
    assert same.mean() > 0.999


@pytest.mark.parametrize(
    "form",
    [
        lambda x: x.astype(np.float16),
        lambda x: x.astype(np.float64),
        lambda x: x.astype(np.int8),
        lambda x: x.astype(np.uint8),
        lambda x: x.astype(np.int64),
        lambda x: x.astype(">f4"),
        lambda x: x.tolist(),
        np.asfortranarray,
        lambda x: np.repeat(x, 2, axis=0)[::2],
        lambda x: np.repeat(x, 2, axis=1)[:, ::2],
        lambda x: x[::-1].copy()[::-1],
        lambda x: np.frombuffer(b"?" + x.tobytes(), np.float32, offset=1).reshape(x.shape),
    ],
)
def test_every_form_of_an_array_gives_the_same_codes(form):
    x = np.random.default_rng(0).integers(0, 100, (40, 70)).astype(np.float32)
    quantizer = rotaq.Quantizer(70)
    np.testing.assert_array_equal(quantizer.encode(form(x)), quantizer.encode(x))


def test_one_vector_gives_results_without_the_leading_axis():
    quantizer = rotaq.Quantizer(20, rotation="padded_hadamard")
    x = gaussian(5, 20)
    codes = quantizer.encode(x)
    assert quantizer.encode(x[0]).shape == (quantizer.code_size,)
    assert quantizer.decode(codes[0]).shape == (20,)
    assert quantizer.rotate(x[0]).shape == (32,)
    assert quantizer.inner_products(x[0], codes).shape == (5,)
    assert quantizer.score_codes(codes[:2], codes, "l2").shape == (2, 5)
    prepared = quantizer.prepare(x[0], "cosine")
    np.testing.assert_array_equal(prepared.score(codes.tobytes()), prepared.score(codes))


def test_pickle_keeps_every_setting():
    x = gaussian(9, 16)
    quantizer = rotaq.Quantizer(16, 2.25, "prod", "rotor", 7, x[0], outliers=[9, 1, 4, 2])
    copy = pickle.loads(pickle.dumps(quantizer))
    assert repr(copy) == "Quantizer(16, bits=2.25, method='prod', rotation='rotor', seed=7)"
    assert copy.outliers == [1, 2, 4, 9]
    np.testing.assert_array_equal(copy.center, x[0])
    np.testing.assert_array_equal(copy.encode(x), quantizer.encode(x))
    with pytest.raises(rotaq.FormatError, match="damaged"):
        rotaq.Quantizer.from_bytes(quantizer.to_bytes()[:-1])


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda q: rotaq.Quantizer(-1), ValueError, "dim must not be negative"),
        (lambda q: rotaq.Quantizer(8, method="pq"), ValueError, "one of trellis, unbiased"),
        (lambda q: rotaq.Quantizer(8, center=np.ones(3)), ValueError, "must have 8 values"),
        (lambda q: q.encode(np.ones((2, 2, 4))), ValueError, "got 3 axes"),
        (lambda q: q.encode(3.0), ValueError, "got 0 axes"),
        (lambda q: q.encode(np.ones(4, complex)), TypeError, "real numbers, got complex128"),
        (lambda q: q.encode(["a"] * 4), TypeError, "real numbers"),
        (lambda q: q.encode([[0, 0, 1e300, 0]]), ValueError, "too large for float32, at column 2"),
        (lambda q: q.decode(np.ones((1, 12))), TypeError, "must be uint8"),
        (lambda q: q.decode(np.ones((2, 6), np.uint8)), ValueError, r"shape \(n, 12\)"),
    ],
)
def test_errors_name_the_cause(call, error, message):
    with pytest.raises(error, match=message):
        call(rotaq.Quantizer(4))


def test_a_transposed_bfloat16_tensor_is_taken():
    torch = pytest.importorskip("torch")
    x = torch.arange(40.0).reshape(8, 5).to(torch.bfloat16).T
    quantizer = rotaq.Quantizer(8)
    assert (quantizer.encode(x) == quantizer.encode(x.float().numpy())).all()
