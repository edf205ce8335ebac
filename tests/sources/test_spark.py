"""Real Spark, with two executor processes on loopback."""

import os
import sys
from datetime import datetime

import numpy as np
import pandas as pd
import pytest
from deltalake import write_deltalake

from monitor import audit_frame
from monitor.config import parse_model
from monitor.core.errors import InputError
from monitor.core.periods import Span
from monitor.core.rows import SILENT
from monitor.prepare.joins.account import Account
from monitor.prepare.parsing.codebook import Codebook
from monitor.prepare.reader import Reader
from monitor.tasks import task_of
from tests.logs import after, audits, log, project, reweighted, settings
from tests.programs import ROOT, program
from tests.sources.test_sampling import YES_NO, yes_no_log

pytestmark = pytest.mark.slow
FRAME = log(3, change=reweighted, since="2021-04-01").assign(mrn=lambda df: (df.index // 2).astype(str))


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


def test_identical_rows_are_sampled_as_they_are_locally(spark, tmp_path):
    (frame := yes_no_log()).to_parquet(tmp_path / "log.parquet")
    keys = {"max_window_rows": 5000, **YES_NO}
    on_spark = audit_frame(spark.read.parquet(str(tmp_path / "log.parquet")).repartition(3), **settings(**keys)).audits
    assert on_spark == audits(frame, **keys)
    assert on_spark[0].sampled == 0.25


def test_batches_hold_the_spans_rows_and_the_columns_asked_for(spark, parquet, tmp_path):
    (version,) = parse_model("m", settings(source=str(parquet), engine="spark"), tmp_path).versions
    source = Reader.open(version, task_of(version), datetime(2022, 1, 1), Codebook()).source
    batches = list(source.batches(version.periods.reference, ["time", "lab"]))
    assert {tuple(batch.data.column_names) for batch in batches} == {("time", "lab")}
    assert sum(map(len, batches)) == (~after(FRAME)).sum()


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
    for df in (frame.assign(age=1.0), frame):
        write_deltalake(tmp_path / "table", df.astype({"lab": "float32"}), mode="overwrite", partition_by=["ward"])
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


HOUR = pd.Timedelta(hours=1)


def hospital():
    """Four tables, each with its own way to write a stay: as an integer, a float, padded text and text such as 12.0."""
    rng, rows = np.random.default_rng(0), log(2, rows=700)
    rows = rows.assign(stay=rows.index, hospital=rng.choice(["A", "B"], len(rows)))
    stays = rows[["stay", "sex", "mrn"]].astype({"stay": float})[rows.index % 50 > 0]
    ended = rows.assign(type=np.where(rows["label"], "Died", "discharge"), at=rows["time"] + 5 * HOUR)
    ended = ended[~ended["at"].between("2021-06-01", "2021-06-20") & (rows.index % 10 > 0)]
    others = ended.assign(stay="000" + ended["stay"].astype(str), type="died")
    events = pd.concat([ended.assign(stay=ended["stay"].astype(str) + " "), others])[["stay", "type", "at"]]
    labs = rows.loc[rows.index.repeat(4), ["stay", "time"]].reset_index(drop=True)
    labs = labs.assign(
        stay=labs["stay"].astype(str) + ".0",
        time=labs["time"] + rng.integers(-30, 6, len(labs)) * HOUR,
        test=rng.choice(["Lactate", "sodium", "other"], len(labs)),
        value=np.where(labs.index % 100, rng.normal(size=len(labs)).round(1), np.nan),
    )
    return rows.drop(columns=["sex", "mrn", "label"]), stays, events, labs


ROWS, STAYS, EVENTS, LABS = hospital()
CHART = {"source": "labs", "time": "time", "variable": "test", "value": "value", "variables": ["lactate", "sodium"]}
JOINED = {
    "source": "rows",
    "stay": "stay",
    "label": None,
    "event_time": "died",
    "horizon": "1d",
    "label_delay": "1d",
    "outcomes": {"source": "stays", "on": ["stay"]},
    "events": {"source": "events", "type": "type", "time": "at"},
    "measurements": CHART | {"look_back": "24h", "summaries": ["last", "mean", "count"]},
}


def write(folder, **tables):
    """Each table in two files, with no regard to its keys."""
    for name, table in tables.items():
        (folder / name).mkdir(exist_ok=True)
        for half in (0, 1):
            table[half::2].to_parquet(folder / name / f"{half}.parquet", index=False, coerce_timestamps="us")


def opened(folder, **keys):
    (version,) = parse_model("m", settings(**JOINED | keys), folder).versions
    return Reader.open(version, task_of(version), datetime(2022, 1, 1))


def test_joins_sites_and_a_look_equal_the_local_ones(spark, cli, tmp_path, monkeypatch):
    write(tmp_path, rows=ROWS, stays=STAYS, events=EVENTS, labs=LABS)
    spark.read.parquet(str(tmp_path / "labs")).write.saveAsTable("labs")

    def audit(**keys):
        (tmp_path / "driftrounds.db").unlink(missing_ok=True)
        return cli("audit", project(tmp_path, **JOINED | keys, site="hospital"), "--json", "--as-of=2021-05-20").json

    local = audit()
    monkeypatch.setattr("monitor.sources.joined.JoinedSources.open", lambda *_: pytest.fail("The driver read a table."))
    on_spark = audit(engine="spark", measurements=JOINED["measurements"] | {"source": {"table": "labs"}})
    for record in (*local["audits"], *on_spark["audits"]):
        del record["provenance"]["settings"]  # They name another place for the labs.
    del local["models"][0]["scope"]["settings"], on_spark["models"][0]["scope"]["settings"]
    assert on_spark == local
    assert local["models"][0]["interim"]["findings"]
    assert all(text in str(local) for text in ("hospital=B", "lactate_mean", "sex=F", "lack a stay, a time or a value"))


def test_keys_match_and_feeds_fall_silent_as_they_do_locally_in_any_batches(spark, tmp_path, monkeypatch):
    for module in ("source", "joins"):
        monkeypatch.setattr(f"monitor.sources.spark.{module}.BATCH_CELLS", 10_000)
    # One day is too busy for one batch.
    rows = ROWS.assign(time=ROWS["time"].mask(ROWS.index % 8 == 0, datetime(2020, 6, 1)))
    write(tmp_path, rows=rows, stays=STAYS, events=EVENTS, labs=LABS.astype({"value": str}))
    span, readers = Span(start="2020-01-01", end="2021-06-30"), [opened(tmp_path), opened(tmp_path, engine="spark")]
    local, on_spark = (reader.read(span) for reader in readers)
    assert (on_spark.digest, on_spark.tally) == (local.digest, local.tally)
    assert local.rows.extras[SILENT].sum() > 100
    assert readers[0].source.notes == readers[1].source.notes
    accounts = [(Account(reader.parser.joins), reader.source) for reader in readers]
    matched = [account.describe_rows("All", source.survey(span, account.count)) for account, source in accounts]
    assert matched[0] == matched[1]
    assert "98% of the rows match the outcomes table" in matched[0][0]
    with pytest.raises(InputError, match="For sequences, audit the model locally"):
        readers[1].preparation.scorer.sequences(on_spark.rows, "A network")

    # A late change of one row in each table.
    write(tmp_path, stays=STAYS[1:], events=EVENTS[:-1], labs=LABS.drop((LABS["test"][1:] == "sodium").idxmax()))
    before, now = readers[1], opened(tmp_path, engine="spark")
    assert now.fingerprint(span) != before.fingerprint(span)
    for name in ("outcomes", "events", "measurements"):
        assert getattr(now.parser.joins, name).digest != getattr(before.parser.joins, name).digest


def test_events_that_stop_matching_are_found_as_they_are_locally(spark, tmp_path):
    damaged = EVENTS["at"].between("2021-02-01", "2021-04-01")
    events = EVENTS.assign(stay=EVENTS["stay"].mask(damaged, "visit " + EVENTS["stay"]))
    write(tmp_path, rows=ROWS, stays=STAYS, events=events, labs=LABS)
    march = Span(start="2021-03-01", end="2021-03-20")
    for engine in ("local", "spark"):
        assert opened(tmp_path, engine=engine).read(march).rows.extras[SILENT].mean() == 1


def test_survival_in_a_frame_with_patients_from_the_outcomes_table_equals_the_local_one(spark, tmp_path):
    rng, rows = np.random.default_rng(1), ROWS[~after(ROWS, "2021-04-01")]
    days = rng.exponential(60 / -np.log1p(-rows["score"]))
    events = STAYS.join(rows.assign(at=rows["time"] + days.clip(max=400).round() * 24 * HOUR)["at"], how="inner")
    stays = STAYS.assign(left=ROWS["time"] + rng.integers(20, 200, len(ROWS)) * 24 * HOUR)
    write(tmp_path, rows=rows, stays=stays, events=events.assign(type="died")[["mrn", "type", "at"]])
    keys = {"task": "survival", "label": None, "patient": "mrn", "event_time": "died", "follow_up_end": "left"}
    keys |= {name: JOINED[name] | {"source": str(tmp_path / JOINED[name]["source"])} for name in ("outcomes", "events")}
    local, on_spark = (
        audit_frame(frame, as_of="2021-06-15", **settings(**keys, horizon="60d", interim=False)).audits
        for frame in (rows, spark.read.parquet(str(tmp_path / "rows")))
    )
    assert on_spark == local
    assert local[0].metrics["c_index"].value > 0.7


@pytest.mark.parametrize(
    ("tables", "message"),
    [
        ({"stays": pd.concat([STAYS, STAYS[:1].assign(sex="X")])}, "same key and other values"),
        ({"rows": ROWS.assign(stay="1.00005E+11")}, "the identifier has lost digits"),
    ],
)
def test_a_bad_key_is_refused_with_its_cause(spark, tmp_path, tables, message):
    write(tmp_path, **{"rows": ROWS, "stays": STAYS} | tables)
    with pytest.raises(InputError, match=message):
        opened(tmp_path, engine="spark", events=None, measurements=None, event_time="time")


def test_a_url_inside_a_delta_or_an_iceberg_table_is_refused(spark, tmp_path):
    from monitor.sources.spark.opening import read_at

    write_deltalake(tmp_path / "delta", FRAME[:50], partition_by="sex")
    (file,) = (tmp_path / "delta/sex=F").iterdir()
    for part in ["sex=F", "sex=F/", "*/*.parquet", f"sex=F/{file.name}"]:
        with pytest.raises(InputError, match="inside the Delta table delta"):
            read_at(f"file://{tmp_path}/delta/{part}", tmp_path, spark)
    (tmp_path / "ice/metadata").mkdir(parents=True)
    FRAME[:50].drop(columns="time").to_parquet(tmp_path / "ice/data", partition_cols=["sex"])
    assert read_at(f"file://{tmp_path}/ice/data", tmp_path, spark).count() == 50
    (tmp_path / "ice/metadata/00001-9c12d441.metadata.json").write_text("{}")
    for part in ["", "data", "data/sex=F", "data/*/*.parquet"]:
        with pytest.raises(InputError, match="ice is an Iceberg table"):
            read_at(f"file://{tmp_path}/ice/{part}", tmp_path, spark)
