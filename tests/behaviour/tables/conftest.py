import pyarrow as pa
import pytest

from tests.support import tables
from tests.support.postgres import postgres_server


@pytest.fixture(scope="session")
def postgres_uri():
    with postgres_server() as uri:
        yield uri


def pytest_itemcollected(item):
    if "postgres" in item.name or "postgres" in item.fixturenames:
        item.add_marker(pytest.mark.slow)


@pytest.fixture
def delta(tmp_path):
    return tables.Delta(tmp_path)


@pytest.fixture
def iceberg(tmp_path):
    return tables.Iceberg(tmp_path)


@pytest.fixture
def sqlite(tmp_path):
    return tables.Sqlite(tmp_path)


@pytest.fixture
def postgres(postgres_uri):
    return tables.Postgres(postgres_uri)


@pytest.fixture(params=["delta", "iceberg", "sqlite", "postgres"])
def any_table(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def table(any_table):
    """One of each kind, for rows with an `id`. Only Iceberg's exists yet."""
    if isinstance(any_table, tables.Iceberg):
        any_table.create({"id": pa.int64()})
    return any_table


@pytest.fixture(params=["delta", "iceberg"])
def lake(request):
    return request.getfixturevalue(request.param)


@pytest.fixture(params=["sqlite", "postgres"])
def database(request):
    return request.getfixturevalue(request.param)
