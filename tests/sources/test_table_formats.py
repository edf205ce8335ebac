"""Folders whose files are not their rows: Iceberg and Delta."""

import json

import pytest
from deltalake import write_deltalake

from monitor.core.errors import InputError
from monitor.sources.files.formats import read_files
from monitor.sources.table import Request
from tests.logs import log

FRAME = log(1, rows=10)


@pytest.mark.parametrize("metadata", ["v2.metadata.json", "00001-9c12d441-03fe.gz.metadata.json"])
@pytest.mark.parametrize("source", [".", "scores", "scores/data", "scores/data/site=a", "scores/**/*.parquet"])
def test_an_iceberg_folder_is_refused(tmp_path, source, metadata):
    (tmp_path / "scores/data/site=a").mkdir(parents=True)
    (tmp_path / "scores/metadata").mkdir()
    FRAME.to_parquet(tmp_path / "scores/data/site=a/0.parquet")
    (tmp_path / "scores/metadata/export.metadata.json").write_text("{}")
    assert len(read_files(source, tmp_path, Request())) == len(FRAME)
    (tmp_path / "scores/metadata" / metadata).write_text("{}")
    with pytest.raises(InputError, match="scores is an Iceberg table"):
        read_files(source, tmp_path, Request())


@pytest.mark.parametrize(
    "stored",
    [  # The examples of the Delta protocol: in the log, and in a file, which is absent.
        {"storageType": "i", "pathOrInlineDv": "wi5b=000010000siXQKl0rr91000f55c8Xg0@@D72lkbi5=-{L"},
        {"storageType": "u", "pathOrInlineDv": "ab^-aqEH.-t@S}K{vb[*k^", "offset": 4},
    ],
)
def test_a_delta_table_that_allows_deletion_vectors_is_read_until_it_has_one(tmp_path, stored):
    write_deltalake(tmp_path, FRAME, configuration={"delta.enableDeletionVectors": "true"})
    assert len(read_files(".", tmp_path, Request())) == len(FRAME)
    actions = map(json.loads, (tmp_path / f"_delta_log/{0:020}.json").read_text().splitlines())
    (added,) = [action["add"] for action in actions if "add" in action]
    vector = {"deletionVector": stored | {"sizeInBytes": 40, "cardinality": 6}}
    commit = [{"remove": {"path": added["path"], "dataChange": True}}, {"add": added | vector}]
    (tmp_path / f"_delta_log/{1:020}.json").write_text("\n".join(map(json.dumps, commit)))
    with pytest.raises(InputError, match="uses deletion vectors"):
        read_files(".", tmp_path, Request())
