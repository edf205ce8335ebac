"""Exports whose newest days are still filling, day by day in a synthetic hospital."""

from datetime import date, timedelta

import numpy as np
import pandas as pd
import pytest

from monitor.config.load import parse_model
from monitor.service.overview import Overview
from monitor.store import reading
from monitor.store.ledger import StoredLedger
from tests.logs import settings
from tests.service.hospital import LiveHospital


class FillingHospital(LiveHospital):
    """A row comes at discharge, after about `stay` days and later for the old. Labs join `labs` days late."""

    def __init__(self, folder, stay=0.0, labs=0, joined=False, **keys):
        self.stay, self.labs, self.joined = stay, labs, joined
        if joined:
            table = {"source": "labs.parquet", "time": "at", "variable": "test", "value": "lab", "variables": ["k"]}
            keys |= {
                "stay": "mrn",
                "numeric": ["age"],
                "measurements": table | {"look_back": "6h", "summaries": ["last"]},
            }
        super().__init__(folder, **keys)

    def live(self, days):
        super().live(days)
        rows, today = pd.concat(self.parts, ignore_index=True), pd.Timestamp(self.today)
        lengths = np.random.default_rng(0).gamma(4, 1 / 4, len(rows)) * np.exp((rows["age"] - 60) / 20)
        rows = rows[rows["time"] + pd.to_timedelta(self.stay * lengths, "D") < today]
        rows = rows.assign(lab=rows["lab"].where(rows["time"] < today - pd.Timedelta(days=self.labs)))
        if self.joined:
            labs = rows[["mrn", "lab"]].assign(at=rows["time"] - pd.Timedelta(hours=1), test="k")
            labs.dropna().to_parquet(self.folder / "labs.parquet")
        rows.to_parquet(self.folder / "log.parquet")

    def serve(self, days, every=1):
        """Deliveries, each followed by the run that the service has due."""
        for _ in range(0, days, every):
            self.live(every)
            self.tick()
        return self.state

    def tick(self):
        later = self.now() + timedelta(minutes=1)
        self.run(Overview(self.config, self.store, lambda: later).one("m").due(later))

    def days_to_alert(self, **empty):
        self.empty = empty
        return next(day for day in range(1, 31) if self.serve(1).pages)

    @property
    def filling(self):
        return StoredLedger(self.store, "m").between.filling


def started(folder, after=27, **keys):
    hospital = FillingHospital(folder, **keys)
    hospital.serve(after, after)
    return hospital


def test_without_a_delay_late_labs_are_a_broken_feed(tmp_path):
    assert started(tmp_path, labs=1, row_delay="0d").state.action == "investigate"


@pytest.mark.slow
@pytest.mark.parametrize("keys", [{}, {"row_delay": "1d"}, {"joined": True}], ids=["learnt", "given", "joined"])
def test_labs_that_join_a_day_late_are_no_fault_and_delay_a_real_one_by_a_day(tmp_path, keys):
    hospital = started(tmp_path, 29, labs=1, **keys)
    assert hospital.serve(2).latest is None and hospital.today == date(2021, 2, 1)
    assert hospital.serve(1).latest.end == date(2021, 1, 31)
    assert hospital.incidents == []
    assert any("still filling" in note for note in hospital.state.notes) == ("row_delay" not in keys)
    assert hospital.days_to_alert(lab=1.0) == 2


@pytest.mark.slow
@pytest.mark.parametrize("keys", [{}, {"row_delay": "10d"}], ids=["learnt", "given"])
def test_an_export_that_fills_at_discharge_raises_nothing_and_its_window_is_audited(tmp_path, keys):
    hospital = started(tmp_path, 20, stay=4, daily=150, **keys)
    assert hospital.serve(30).latest.end == date(2021, 1, 31)
    assert hospital.incidents == []
    assert hospital.days_to_alert(lab=1.0) <= 1 + (hospital.filling.delay or 10) <= 15


def test_a_fault_that_is_new_at_the_first_delivery_alerts_at_the_second(tmp_path):
    hospital = FillingHospital(tmp_path)
    hospital.live(10)
    hospital.empty = {"lab": 1.0}
    assert [hospital.serve(5, 5).action, hospital.serve(1).action] == [None, "investigate"]


def test_an_outage_that_is_made_good_teaches_no_delay(tmp_path):
    hospital = started(tmp_path, 10)
    hospital.serve(2)
    hospital.labs = 5
    hospital.parts[-1]["lab"] = np.nan
    hospital.serve(4)
    hospital.labs = 0
    assert hospital.open == ["investigate"] and not hospital.serve(1).pages
    assert max(hospital.filling.delays.values()) > 1 and hospital.days_to_alert(lab=1.0) == 1


def test_days_fill_with_deliveries_and_not_with_time(tmp_path):
    hospital = started(tmp_path, 5, labs=2, row_delay="2d")
    for _ in range(2):
        hospital.today += timedelta(2)
        hospital.tick()
    assert (hospital.state.interim.through, hospital.incidents) == (date(2021, 1, 3), [])


def test_a_window_is_audited_in_the_end_if_the_export_stops(tmp_path):
    hospital = started(tmp_path, 31, row_delay="3d", max_lag="5d")
    assert hospital.state.latest is None
    hospital.today += timedelta(6)
    hospital.tick()
    assert (hospital.state.source_stopped, hospital.state.latest.end) == (True, date(2021, 1, 31))


def test_a_window_that_waited_does_not_wait_for_the_schedule_again(tmp_path):
    hospital = started(tmp_path, 31, labs=2, row_delay="2d", schedule="@monthly", interim=False)
    due = Overview(hospital.config, hospital.store, hospital.now).one("m").next_audit
    assert (due.date(), reading.current_audits(hospital.store, "m")) == (date(2021, 2, 3), [])


@pytest.mark.parametrize("daily", [2, 15])
def test_the_store_holds_counts_only_in_steps_of_eleven(tmp_path, daily):
    hospital = started(tmp_path, 5, stay=3, labs=4, daily=daily)
    hospital.serve(2)
    counts = [count for block in hospital.filling.blocks for count in (block.rows, *block.empty.values())]
    assert counts and all(count >= 11 and count % 11 == 0 for count in counts)


def test_row_delay_changes_no_audits_digest(tmp_path):
    models = [parse_model("m", settings(source="log.csv", row_delay=delay), tmp_path) for delay in (None, "0d", "3d")]
    assert len({model.versions[0].digest for model in models}) == 1 and len({model.digest for model in models}) == 3
    assert "row_delay" not in repr(models[0].schedule)
