"""`map_batches`, the batch formats, and tensors."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import raypipe as rp
from tests.support.jobs import column, failed, failures, of, write_jsonl

pytestmark = pytest.mark.usefixtures("executor")

FORMATS = pytest.mark.parametrize("format", ["numpy", "pandas", "arrow"])


@pytest.mark.parametrize(
    ("format", "kinds"),
    [
        ("numpy", ["int64", "object", "float64", "bool"]),
        ("pandas", ["int64", "Int64", "float64", "bool"]),
        ("arrow", ["int64", "int64", "double", "bool"]),
    ],
)
def test_the_types_in_a_batch(format, kinds):
    def describe(batch):
        columns = [batch[name] for name in "abcd"]
        return [{"kinds": [str(c.type if format == "arrow" else c.dtype) for c in columns]}]

    rows = [{"a": 1, "b": 2**60 + 1, "c": 1, "d": True}, {"a": 2, "c": 0.5, "d": False}]
    assert column(rp.from_items(rows).map_batches(describe, format), "kinds", workers=1) == [kinds]


def test_batches_are_filled_across_files_up_to_batch_size(tmp_path):
    paths = [write_jsonl(tmp_path / f"{n}.jsonl", [{"id": n}] * 3) for n in range(8)]
    sizes = rp.read_jsonl(paths).map_batches(lambda b: {"n": [len(b["id"])]}, batch_size=10)
    assert column(sizes, "n", workers=1) == [10, 10, 4]


@FORMATS
@pytest.mark.parametrize("batch_size", [None, 1, 7])
def test_a_failing_batch_is_split_until_its_bad_rows_are_found(format, batch_size):
    def invert(ids):
        values = np.asarray(ids)
        if values.flags.writeable:
            values -= 3  # which the next attempt must not see
            values = values + 3
        return [1 / (n % 17) for n in values.tolist()]

    rows = rp.range(40).map_batches(invert, format, batch_size, inputs=["id"], outputs=["x"])
    assert rows.collect(max_failures=3) == [
        {"id": n, "x": 1 / (n % 17)} for n in range(40) if n % 17
    ]
    assert failed() == [(line, "ZeroDivisionError") for line in (1, 18, 35)]


@pytest.mark.parametrize("length", [4, 1])
def test_output_of_the_inputs_length_keeps_its_lines(length, tmp_path):
    paths = [write_jsonl(tmp_path / f"{n}.jsonl", [{"id": n}] * 2) for n in range(2)]
    rows = rp.read_jsonl(paths).map_batches(lambda batch: {"id": batch["id"][:length]})
    rows.map(lambda row: 1 / 0).collect(max_failures=4, workers=1)
    kept = [([path], line) for path in paths for line in (1, 2)]
    assert [(f["paths"], f["line"]) for f in failures()] == (
        kept if length == 4 else [(paths, None)]
    )


@pytest.mark.parametrize(
    ("result", "expected"),
    [
        ({"x": [1, None]}, [1, None]),
        ({"x": np.array(["a", "b"])}, ["a", "b"]),
        ({"x": np.array([1, 2], ">i4")}, [1, 2]),
        ({"x": np.ma.masked_array([1, 2], [True, False])}, [None, 2]),
        (pd.DataFrame({"x": pd.Categorical(["a", None])}), ["a", None]),
        (pd.DataFrame({"x": [1, 2], "y": 0}).set_index("x"), [1, 2]),
        (pa.table({"x": pa.array(["a"]).dictionary_encode()}), ["a"]),
        (pd.DataFrame({"x": [pd.Period("2020-01"), None]}), [pd.Period("2020-01"), None]),
        ([{"x": 1}], [1]),
        ({}, []),
    ],
)
def test_what_a_batch_function_may_return(result, expected):
    assert column(rp.range(1).map_batches(lambda batch: result), "x") == expected


@pytest.mark.parametrize(
    ("result", "outputs", "said"),
    [
        (None, None, "returned None where a batch"),
        ({"a": [1], "b": [1, 2]}, None, "differ in length"),
        ({"a": 1}, None, "must be an array or a list"),
        ([1, 2], ["a"], "2 values for 1 rows"),
        ([1], ["a", "b"], "a tuple of 2"),
    ],
)
def test_a_malformed_batch_is_a_failure_that_says_so(result, outputs, said):
    with pytest.raises(rp.RowError, match=said):
        rp.range(1).map_batches(lambda batch: result, outputs=outputs).collect()


def test_a_function_may_use_its_buffer_again():
    class Reuse:
        def __init__(self):
            self.buffer = np.zeros(2, np.int64)

        def __call__(self, ids):
            self.buffer[: len(ids)] = ids
            return self.buffer[: len(ids)]

    rows = rp.range(6).map_batches(Reuse, batch_size=2, inputs="id", outputs="x")
    assert column(rows, "x") == list(range(6))


def test_from_numpy_slices_its_arguments_and_captured_arrays_go_whole():
    images, offsets = np.arange(24, dtype="float32").reshape(4, 2, 3), np.ones((4, 2, 3))
    shift = rp.capture(lambda x, y, by: (x.__iadd__(y), by.shape), by=offsets)
    source = rp.from_numpy({"x": images, "y": np.arange(4)})
    rows = source.map(shift, ["x", "y"], ["x", "shape"]).collect()
    for index, row in enumerate(rows):
        np.testing.assert_array_equal(row["x"], images[index] + index, strict=True)
    assert [row["shape"] for row in rows] == [(4, 2, 3)] * 4
    assert images.sum() == sum(range(24))


@pytest.mark.parametrize("bad", [np.float32(1), np.zeros(3)])
def test_from_numpy_names_an_argument_that_cannot_be_sliced(bad):
    with pytest.raises(rp.GraphError, match="'y' has"):
        rp.from_numpy({"x": np.zeros(2), "y": bad})


def test_a_permuted_arrow_tensor_has_its_logical_shape():
    stored = pa.array([range(6)], pa.list_(pa.int64(), 6))
    kind = pa.fixed_shape_tensor(pa.int64(), [2, 3], permutation=[1, 0])
    (found,) = column(rp.from_arrow(pa.table({"x": kind.wrap_array(stored)})), "x")
    assert found.tolist() == [[0, 3], [1, 4], [2, 5]]


def test_tensors_of_one_shape_are_stacked_and_others_are_objects():
    def shapes(arrays):
        rows = of(arrays).map_batches(lambda b: [{"x": (b["x"].shape, str(b["x"].dtype))}])
        return column(rows, "x", workers=1)

    assert shapes([np.zeros((2, 3), "uint8")] * 4) == [((4, 2, 3), "uint8")]
    assert shapes([np.zeros((2, 3)), np.zeros((2, 4))]) == [((2,), "object")]


@pytest.mark.parametrize("step", ["map", "map_batches"])
def test_declared_tensors_are_checked(step):
    made = [np.zeros(shape, "float32") for shape in [(1, 3), (2, 2), (3,), (5, 3)]]
    made += [np.zeros((1, 3)), [[0.0] * 3], None]
    pick = made.__getitem__ if step == "map" else lambda ids: [made[n] for n in ids]
    declared = {"x": rp.Tensor("float32", (None, 3))}
    rows = getattr(rp.range(7), step)(pick, inputs=["id"], outputs=declared)
    assert column(rows, max_failures=5) == [0, 3]
    assert [line for line, _ in failed()] == [2, 3, 5, 6, 7]
