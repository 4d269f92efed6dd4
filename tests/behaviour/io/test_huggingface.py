"""from_huggingface."""

from datetime import UTC, datetime
from decimal import Decimal

import pytest

import raypipe as rp
from tests.support.reading import in_process, outcome  # noqa: F401

pytestmark = pytest.mark.slow  # the library takes seconds to import


@pytest.fixture
def datasets():
    import datasets

    return datasets


def test_rows_are_the_datasets_own_in_its_order(datasets, tmp_path, executor):
    at = datetime(2024, 1, 31, tzinfo=UTC)
    rows = [{"id": n, "sum": Decimal("1.10"), "at": at, "x": [{"a": n or None}]} for n in range(99)]
    datasets.Dataset.from_list(rows).save_to_disk(tmp_path / "saved", num_shards=3)
    view = datasets.load_from_disk(tmp_path / "saved").shuffle(seed=1).select(range(5, 70))
    assert rp.from_huggingface(view).collect() == list(view)
    assert rp.from_huggingface(view.select([])).collect() == []
    narrow = view.with_format("numpy", columns=["id"])
    result = outcome(rp.from_huggingface(narrow).map(lambda row: row | {"y": 1 / (row["id"] % 50)}))
    assert result.lines == [line for line, row in enumerate(view, 1) if row["id"] % 50 == 0] != []
    assert list(result.rows[0]) == ["id", "y"]


def test_the_librarys_own_types(datasets, tmp_path, executor):
    features = {
        "image": datasets.Image(),
        "label": datasets.ClassLabel(names=["cat", "dog"]),
        "grid": datasets.Array2D((1, 2), "int32"),
        "any": datasets.Json(),
    }
    row = {
        "image": {"bytes": b"abc", "path": None},
        "label": 1,
        "grid": [[1, 2]],
        "any": {"a": [1]},
    }
    dataset = datasets.Dataset.from_list([row], datasets.Features(features))
    assert rp.from_huggingface(dataset).collect() == [row]


def test_a_checkpoint_and_a_replay_know_the_dataset(datasets, tmp_path):
    def job(ids, zero, **options):
        rows = rp.from_huggingface(datasets.Dataset.from_dict({"id": ids}))
        inverses = rows.map(lambda row: {"x": 1 / (row["id"] or zero)})
        return inverses.write_jsonl(tmp_path / "out", max_failures=1, **options)

    first = job([1, 0], 0, checkpoint=tmp_path / "saved")
    assert first.failed_rows().collect() == [{"id": 0}]
    with pytest.raises(rp.CheckpointError):
        job([2, 0], 0, checkpoint=tmp_path / "saved")
    job([1, 0], 2, replay=first.run_dir)
    assert rp.read_jsonl(tmp_path / "out").collect() == [{"x": 1}, {"x": 0.5}]


def test_what_is_not_a_plain_dataset_is_refused(datasets):
    dataset = datasets.Dataset.from_dict({"id": [1]})
    for given, message in [
        (datasets.DatasetDict(train=dataset), r"dataset\['train'\]"),
        (dataset.to_iterable_dataset(), "hf://"),
        (dataset.with_transform(dict), "set_transform"),
    ]:
        with pytest.raises(rp.GraphError, match=message):
            rp.from_huggingface(given)
