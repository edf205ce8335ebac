"""A function whose code stays the same while its weights change."""

import sqlite3
from datetime import UTC, datetime

import pytest

from monitor.audit.history.ledger import Ledger, StoredReference
from monitor.audit.history.run import audit_model, check_between_audits
from monitor.core.errors import InputError
from monitor.jobs.loading import load_config
from tests.logs import after, log, project

CODE = """
from pathlib import Path
import numpy as np
WEIGHT = float((Path(__file__).parent / "weights.txt").read_text())
def predict(frame):
    risk = 1 / (1 + np.exp(2 - (frame.age.to_numpy() - 60) / 10 + WEIGHT * (frame.lab.to_numpy() - 5)))
    return {result}
"""
FRAME = log(2, 400)


def with_weights(folder, frame=FRAME, result="risk", **keys):
    (folder / "model.py").write_text(CODE.format(result=result))
    (folder / "weights.txt").write_text("0.8")
    return project(folder, frame, score=None, function="model.py:predict", baseline=False, **{"interim": False} | keys)


def audit(config, ledger):
    return audit_model(load_config(config).model("m"), datetime(2021, 7, 2, tzinfo=UTC), ledger)


def test_other_weights_are_another_model_until_the_past_is_restated(cli, tmp_path):
    config = with_weights(tmp_path)
    first = cli("audit", config, "--json").json["audits"]
    (tmp_path / "weights.txt").write_text("0.7")
    refused = cli("audit", config)
    assert (refused.status, "gives other scores for the same rows" in refused.err) == (2, True)
    restated = cli("audit", config, "--restate", "--json").json["audits"]
    assert restated[0]["reference"]["metrics"] != first[0]["reference"]["metrics"]
    assert cli("audit", config).status == 0
    (tmp_path / "weights.txt").write_text("0.8")
    assert cli("audit", config).status == 2
    with sqlite3.connect(tmp_path / "driftrounds.db") as store:
        assert "MRN0" not in "".join(store.iterdump())


@pytest.mark.parametrize(
    "edit",
    [
        lambda rows: rows.assign(label=1 - rows["label"]),
        lambda rows: rows.assign(lab=rows["lab"] + (rows.index % 50 == 0)),
        lambda rows: rows.assign(lab=rows["lab"] + 0.01 * after(rows)),
        lambda rows: rows[after(rows)],
    ],
    ids=["labels", "a few inputs", "every later input", "the reference aged out"],
)
@pytest.mark.parametrize("weight", ["0.8", "0.7"])
def test_a_change_of_the_source_neither_hides_nor_imitates_other_weights(tmp_path, edit, weight):
    config, ledger = with_weights(tmp_path), Ledger()
    audit(config, ledger)
    edit(FRAME).to_csv(tmp_path / "log.csv", index=False)
    (tmp_path / "weights.txt").write_text(weight)
    if weight == "0.8":
        assert len(audit(config, ledger).audits) == 2
    else:
        with pytest.raises(InputError, match="gives other scores"):
            audit(config, ledger)


@pytest.mark.parametrize(
    "result",
    [
        "risk.astype('float16') if WEIGHT > 0.8 else risk",
        "risk * NOISE.uniform(0.9, 1, len(risk))\nNOISE = np.random.default_rng(int(WEIGHT * 1e9))",
    ],
    ids=["half precision", "dropout"],
)
def test_noise_is_not_another_model(tmp_path, result):
    config, ledger = with_weights(tmp_path, result=result), Ledger()
    first = audit(config, ledger).audits
    (tmp_path / "weights.txt").write_text("0.8000001")
    assert audit(config, ledger).audits == first


@pytest.mark.parametrize(("weight", "needs_audit"), [("0.8", False), ("0.7", True)])
def test_an_interim_check_hands_other_weights_to_an_audit(tmp_path, weight, needs_audit):
    config, ledger = with_weights(tmp_path, interim="1d"), Ledger()
    audit(config, ledger)
    FRAME.assign(note="").to_csv(tmp_path / "log.csv", index=False)
    (tmp_path / "weights.txt").write_text(weight)
    checked = check_between_audits(load_config(config).model("m"), datetime(2021, 7, 3, tzinfo=UTC), ledger)
    assert (checked is None) == needs_audit


def test_a_record_without_probes_goes_on_and_gains_them(tmp_path):
    config, ledger = with_weights(tmp_path), Ledger()
    first = audit(config, ledger).audits
    ledger.references[1] = StoredReference.model_validate_json(ledger.references[1].model_dump_json(exclude={"probes"}))
    assert audit(config, ledger).audits == first
    (tmp_path / "weights.txt").write_text("0.7")
    with pytest.raises(InputError, match="gives other scores"):
        audit(config, ledger)
