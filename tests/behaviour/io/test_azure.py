"""Plain Azure Blob storage, as Microsoft's emulator Azurite gives it."""

import base64
import os
import shutil
import sys
import threading
import uuid
from pathlib import Path

import pyarrow.parquet as pq
import pytest
from pyarrow import fs as pafs

import raypipe as rp
from tests.support.servers import started

ACCOUNT, KEY = "tests", base64.b64encode(b"only for the emulator").decode()
INSTALLED = Path(sys.prefix) / "azurite" / "node_modules" / ".bin"
AZURITE = shutil.which("azurite-blob", path=f"{INSTALLED}{os.pathsep}{os.getenv('PATH')}")

pytestmark = pytest.mark.skipif(not AZURITE, reason="Azurite is not installed: make azurite")


@pytest.fixture(scope="module")
def filesystem():
    def command(port):
        flags = ["--inMemoryPersistence", "--disableTelemetry", "--skipApiVersionCheck", "--silent"]
        accounts = f"AZURITE_ACCOUNTS={ACCOUNT}:{KEY}"
        return ["env", accounts, AZURITE, "--blobHost", "127.0.0.1", "--blobPort", port, *flags]

    with started(command) as address:
        yield pafs.AzureFileSystem(
            ACCOUNT,
            account_key=KEY,
            blob_storage_authority=address,
            dfs_storage_authority=address,
            blob_storage_scheme="http",
            dfs_storage_scheme="http",
        )


@pytest.fixture
def out(filesystem):
    container = f"c{uuid.uuid4().hex[:8]}"
    filesystem.create_dir(container)
    return f"{container}/out"


@pytest.mark.slow
def test_write_append_overwrite_and_read(executor, filesystem, out):
    def write(rows, mode):
        dataset = rp.range(rows).with_column("k", rp.col("id") % 2)
        dataset.write_parquet(out, mode, partition_by="k", filesystem=filesystem)
        found = rp.read_parquet(out, filesystem=filesystem).collect()
        assert len(found) == pq.read_table(out, filesystem=filesystem).num_rows
        return sorted((row["id"], row["k"]) for row in found)

    assert write(3, "error") == [(0, 0), (1, 1), (2, 0)]
    assert write(1, "append") == [(0, 0), (0, 0), (1, 1), (2, 0)]
    assert write(1, "overwrite") == [(0, 0)]
    left = filesystem.get_file_info(pafs.FileSelector(out, recursive=True))
    assert sum(info.is_file for info in left) == 2


@pytest.mark.slow
def test_appends_at_the_same_time_all_land(filesystem, out):
    def append(number):
        rows = rp.from_items([{"id": number}])
        rows.write_csv(out, "append", compression="gzip", filesystem=filesystem, executor="local")

    threads = [threading.Thread(target=append, args=[number]) for number in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    rows = rp.read_csv(out, filesystem=filesystem).collect(executor="local")
    assert sorted(row["id"] for row in rows) == [0, 1, 2, 3]
