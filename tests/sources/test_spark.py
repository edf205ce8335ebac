"""Real Spark, with two executor processes on loopback."""

import os
import sys
from datetime import datetime

import pytest
from deltalake import write_deltalake

from monitor import audit_frame
from monitor.core.errors import InputError
from tests.logs import audits, log, project, reweighted, settings
from tests.programs import ROOT, program

pytestmark = pytest.mark.slow
FRAME = log(3, change=reweighted, since="2021-04-01").assign(mrn=lambda own: (own.index // 2).astype(str))


@pytest.fixture(scope="module")
def spark(tmp_path_factory):
    pyspark = pytest.importorskip("pyspark", reason="install the spark extra")
    program("java")
    folder, home = tmp_path_factory.mktemp("spark"), tmp_path_factory.mktemp("home")
    # Workers are started from SPARK_HOME, and write beneath it.
    (home / "jars").symlink_to(os.path.join(pyspark.__path__[0], "jars"))  # noqa: PTH118
    for name in ("bin", "python"):
        (home / name).symlink_to(f"{pyspark.__path__[0]}/{name}")
    (home / "RELEASE").touch()
    environment = {"SPARK_LOCAL_IP": "127.0.0.1", "SPARK_LOCAL_HOSTNAME": "127.0.0.1", "SPARK_SCALA_VERSION": "2.13"}
    environment |= {"SPARK_HOME": str(home), "PYSPARK_PYTHON": sys.executable, "PYTHONPATH": str(ROOT)}
    with pytest.MonkeyPatch.context() as patch:
        for name, value in environment.items():
            patch.setenv(name, value)
        options = {
            "spark.ui.enabled": "false",
            "spark.master.rest.enabled": "false",
            "spark.sql.shuffle.partitions": "4",
        }
        options |= {"spark.sql.warehouse.dir": str(folder), "spark.sql.session.timeZone": "Asia/Tokyo"}
        session = pyspark.sql.SparkSession.builder.master("local-cluster[2,1,1024]").config(map=options).getOrCreate()
        yield session
        session.stop()


@pytest.fixture(scope="module")
def parquet(tmp_path_factory):
    path = tmp_path_factory.mktemp("log") / "log.parquet"
    FRAME.to_parquet(path)
    return path


def test_findings_and_advice_equal_the_local_ones(spark, cli, tmp_path, parquet):
    spark.read.parquet(str(parquet)).repartition(3).write.saveAsTable("scores")
    local, *others = (
        cli("audit", project(tmp_path, patient="mrn", **keys), "--json", "--as-of=2022-01-01").json
        for keys in (
            {"source": str(parquet)},
            {"source": str(parquet), "engine": "spark"},
            {"source": {"table": "scores"}, "engine": "spark"},
        )
    )
    assert others == [local, local]
    assert local["models"][0]["recommendation"]["action"] == "refit"


def test_a_window_too_large_for_one_executor_is_sampled_as_it_is_locally(spark, parquet):
    frame, keys = spark.read.parquet(str(parquet)).repartition(5), {"max_window_rows": 1000, "window": "year"}
    on_spark = audit_frame(frame, **settings(**keys)).audits
    assert on_spark == audits(FRAME, **keys)
    assert on_spark[0].sampled == 0.25


def test_scoring_runs_in_the_executors(spark, parquet, tmp_path):
    (tmp_path / "model.py").write_text(
        "import os, pathlib\n"
        "def predict(frame):\n"
        f"    pathlib.Path({str(tmp_path)!r}, f'{{os.getpid()}}.pid').touch()\n"
        "    return 1 / (1 + 2.718 ** (2 - (frame.age - 60) / 10 + 0.8 * (frame.lab - 5)))\n"
    )
    keys = settings(score=None, function=f"{tmp_path}/model.py:predict")
    assert audit_frame(spark.read.parquet(str(parquet)), as_of="2021-04-02", **keys).state.action == "keep"
    scorers = {int(path.stem) for path in tmp_path.glob("*.pid")}
    assert scorers and os.getpid() not in scorers


def test_bad_data_on_an_executor_is_an_input_error(spark, parquet):
    frame = spark.read.parquet(str(parquet))
    with pytest.raises(InputError, match="not a probability"):
        audit_frame(frame.withColumn("score", frame["score"] * 100), **settings())


def test_a_delta_table_gives_its_live_rows_and_partitions_as_it_does_locally(spark, cli, tmp_path):
    frame = FRAME.assign(time=FRAME["time"].mask(FRAME.index < 20, datetime(1900, 1, 1)))
    for own in (frame.assign(age=1.0), frame):
        write_deltalake(tmp_path / "table", own.astype({"lab": "float32"}), mode="overwrite", partition_by=["ward"])
    frame.to_parquet(tmp_path / "plain.parquet")
    local, on_spark = (
        cli("audit", project(tmp_path, **keys), "--json", "--as-of=2021-04-02").json
        for keys in ({"source": "plain.parquet"}, {"source": "table", "engine": "spark"})
    )
    assert on_spark == local
    assert "20 rows are in no window" in str(on_spark)
    # By its URL the table needs Spark's own Delta reader, which is not installed here.
    refused = cli("audit", project(tmp_path, source=f"file://{tmp_path}/table", engine="spark"))
    assert "add delta-spark" in refused.err
