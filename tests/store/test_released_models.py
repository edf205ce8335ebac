"""A store whose checksums cover less of a model than today's goes on, and a later change of the model is seen."""

import shutil
from datetime import UTC, datetime
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from monitor.core.errors import InputError
from monitor.jobs.loading import load_config
from monitor.jobs.recording import run_and_store
from monitor.store import Store
from tests.store.released import released_project, rows_of


@pytest.fixture
def audit(tmp_path):
    shutil.copytree(Path(__file__).with_name("format_0002_models"), tmp_path, dirs_exist_ok=True)
    config = load_config(released_project(tmp_path, format="0002_models"))

    def run(name, day, **options):
        store, moment = Store(config.store_url, tmp_path), datetime.fromisoformat(day).replace(tzinfo=UTC)
        try:
            return run_and_store(store, config.models[name], clock=lambda: moment, **options)
        finally:
            store.close()

    return run


def change_weights(folder):
    (np.fromfile(folder / "m.data", np.float32) * np.float32(1.1)).tofile(folder / "m.data")


def change_signature(folder):
    file = folder / "logged/MLmodel"
    file.write_text(file.read_text().replace("age", "?").replace("lab", "age").replace("?", "lab"))


@pytest.mark.parametrize("first_day", ["2020-01-01", "2021-01-01"], ids=["whole", "without its reference"])
@pytest.mark.parametrize(("name", "change"), [("current", change_weights), ("logged", change_signature)])
def test_the_record_goes_on_and_a_later_change_is_refused(audit, tmp_path, name, change, first_day):
    frame, before = pd.read_csv(tmp_path / "log.csv"), rows_of(tmp_path)["audits"]
    frame[frame["time"] >= first_day].to_csv(tmp_path / "log.csv", index=False)
    assert len(audit(name, "2021-10-16").audits) == 3
    assert len(audit(name, "2022-02-15").audits) == 4
    revised = {row["start"].isoformat() for row in rows_of(tmp_path)["audits"] if row not in before}
    assert revised == {"2021-07-01", "2021-10-01"}
    change(tmp_path)
    with pytest.raises(InputError, match="is not the file that version 1 was audited with"):
        audit(name, "2022-02-16")


@pytest.mark.parametrize("first_day", ["2020-01-01", "2021-01-01"], ids=["whole", "without its reference"])
def test_flags_that_were_taken_for_probabilities_are_audited_again(audit, tmp_path, first_day):
    frame, before = pd.read_csv(tmp_path / "log.csv"), rows_of(tmp_path)["audits"]
    frame[frame["time"] >= first_day].to_csv(tmp_path / "log.csv", index=False)
    audit("hinge", "2021-10-16")
    as_flags = [found.metrics["auroc"].value is None for found in audit("hinge", "2022-02-15").audits]
    assert as_flags == [first_day == "2020-01-01"] * 4  # A reference without its rows stays as it was fitted.
    assert all(row in rows_of(tmp_path)["audits"] for row in before)


def test_new_weights_can_be_restated(audit, tmp_path):
    first = audit("current", "2021-10-16").audits[0]
    change_weights(tmp_path)
    audit("current", "2021-10-17", restate=True)
    assert audit("current", "2021-10-18").audits[0].metrics["oe_ratio"] != first.metrics["oe_ratio"]


@pytest.mark.parametrize("changed", [False, True])
def test_a_replaced_version_gets_its_late_labels_unless_its_weights_change(audit, tmp_path, changed):
    assert not any("cannot be read" in note for note in audit("replaced", "2021-10-16").state.notes)
    if changed:
        change_weights(tmp_path)
    result = audit("replaced", "2021-11-15")
    assert any("Version 1 cannot be read" in note for note in result.state.notes) == changed
    assert (result.audits[2].mature < result.audits[2].rows) == changed
