"""Parquet and Delta on an S3 server on loopback."""

import io
import os
from datetime import datetime

import boto3
import pytest
from deltalake import DeltaTable, write_deltalake
from moto.core import enable_iam_authentication
from moto.server import ThreadedMotoServer

from monitor.config import parse_model
from monitor.core.errors import InputError
from monitor.core.periods import Span
from monitor.prepare.reader import Reader, files_fingerprint
from monitor.sources.files.formats import read_files
from monitor.sources.table import Request
from monitor.tasks import task_of
from tests.logs import after, log, settings

FRAME = log(2, rows=100)
FIRST, SECOND = Span(start="2021-01-01", end="2021-03-31"), Span(start="2021-04-01", end="2021-06-30")
KEYS = {"AWS_ACCESS_KEY_ID": "dummy-key-id", "AWS_SECRET_ACCESS_KEY": "dummy-secret"}


class Lake:
    def __init__(self, endpoint):
        self.client = boto3.client("s3", endpoint_url=f"http://{endpoint}", region_name="us-east-1")
        self.client.create_bucket(Bucket="lake")
        self.options = f"?endpoint_override={endpoint}&scheme=http&region=us-east-1"

    def put(self, key, content):
        if not isinstance(content, bytes):
            content.to_parquet(buffer := io.BytesIO(), compression=None, index=False)
            content = buffer.getvalue()
        self.client.put_object(Bucket="lake", Key=key, Body=content)

    def address(self, key):
        return f"s3://lake/{key}{self.options}"

    def read(self, key):
        return read_files(self.address(key), None, Request()).data.to_pandas()


@pytest.fixture(scope="module")
def lake():
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith("AWS_") or name.lower().endswith("_proxy")]:
            patch.delenv(name)
        files = dict.fromkeys(["AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE"], os.devnull)
        for name, value in (KEYS | files | {"AWS_EC2_METADATA_DISABLED": "true"}).items():
            patch.setenv(name, value)
        server.start()
        yield Lake(f"127.0.0.1:{server.get_host_and_port()[1]}")
        server.stop()


def test_a_change_shows_in_the_marks_of_its_own_object_alone(lake, tmp_path):
    late = FRAME[after(FRAME, "2021-04-01")]
    lake.put("log/early.parquet", FRAME.drop(late.index))
    lake.put("log/late.parquet", late)
    (version,) = parse_model("m", settings(source=lake.address("log")), tmp_path).versions

    def seen():
        reader = Reader.open(version, task_of(version), datetime(2022, 1, 1))
        return (
            files_fingerprint(version),
            reader.fingerprint(SECOND),
            reader.read(SECOND).rows.labels.sum(),
            reader.fingerprint(FIRST),
        )

    before = seen()
    assert (before[2], seen()) == (late["label"].sum(), before)
    assert lake.client.head_object(Bucket="lake", Key="log/late.parquet")["ETag"] in before[0]
    lake.put("log/late.parquet", late.assign(label=1 - late["label"]))
    assert [old == new for old, new in zip(before, seen(), strict=True)] == [False, False, False, True]


def test_objects_folders_and_globs(lake):
    for key in ["site=a b/1.parquet", "site=c/2.parquet", "_temporary/3.parquet"]:
        lake.put(f"my lake/{key}", FRAME[:10])
    lake.put("my lake/_SUCCESS", b"")
    lake.put("my lake/notes.txt", b"text")
    assert lake.read("my lake/")["site"].value_counts().to_dict() == {"a b": 10, "c": 10}
    sizes = {"**/*.parquet": 20, "site=c/2.parquet": 10, "*/1.*": 10}
    assert {key: len(lake.read(f"my lake/{key}")) for key in sizes} == sizes
    for key, problem in {"my lake/*": r"matches notes\.txt", "absent": r"No Parquet file matches \S+absent\.$"}.items():
        with pytest.raises(InputError, match=problem):
            lake.read(key)


def test_json_lines_are_refused_with_the_cause(lake):
    lake.put("fhir/Encounter.ndjson", b'{"id": 1}\n')
    with pytest.raises(InputError, match=r"matches Encounter\.ndjson, but only \.parquet .* Copy"):
        lake.read("fhir")


def test_a_delta_table_gives_its_live_rows(lake, tmp_path):
    frame = FRAME.assign(site=["a b", "c"] * (len(FRAME) // 2))
    write_deltalake(tmp_path, frame[:40], partition_by="site")
    write_deltalake(tmp_path, frame[40:60], mode="overwrite")
    DeltaTable(tmp_path).create_checkpoint()
    write_deltalake(tmp_path, frame[60:70], mode="append")
    for path in filter(lambda path: path.is_file(), tmp_path.rglob("*")):
        lake.put(f"delta/{path.relative_to(tmp_path).as_posix()}", path.read_bytes())
    assert sorted(lake.read("delta")["score"]) == sorted(frame["score"][40:70])
    assert len(lake.read("delta/site=c")) == 15
    for path in (tmp_path / "site=c").iterdir():
        lake.client.delete_object(Bucket="lake", Key=f"delta/site=c/{path.name}")
    with pytest.raises(InputError, match="lacks files"):
        lake.read("delta")


def test_no_message_holds_a_credential(lake):
    for address in [f"s3://dummy:dummy/secret@lake/log{lake.options}", lake.address("log") + "&token=dummy"]:
        with pytest.raises(InputError, match="takes no credentials") as refused:
            read_files(address, None, Request())
        assert "dummy" not in str(refused.value)
    with enable_iam_authentication(), pytest.raises(InputError, match="s3://lake/log cannot be read") as refused:
        lake.read("log")
    assert "dummy" not in str(refused.value)


def test_an_iceberg_table_is_refused(lake):
    lake.put("ice/berg/data/site=a/0.parquet", FRAME)
    lake.put("ice/berg/metadata/v1.metadata.json", b"{}")
    for key in ["ice", "ice/berg", "ice/berg/data", "ice/berg/data/site=a", "ice/berg/data/*/*.parquet"]:
        with pytest.raises(InputError, match="berg is an Iceberg table"):
            lake.read(key)


def test_a_delta_table_that_only_allows_deletion_vectors_is_read(lake, tmp_path):
    write_deltalake(tmp_path, FRAME, configuration={"delta.enableDeletionVectors": "true"})
    for path in filter(lambda path: path.is_file(), tmp_path.rglob("*")):
        lake.put(f"vectors/{path.relative_to(tmp_path).as_posix()}", path.read_bytes())
    assert len(lake.read("vectors")) == len(FRAME)
