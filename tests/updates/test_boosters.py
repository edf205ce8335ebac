"""LightGBM and XGBoost through the whole cycle: harm, a refit, its export, and the export as the next version."""

import hashlib
import re
from types import SimpleNamespace

import joblib
import numpy as np
import pytest
from lightgbm import LGBMClassifier
from sklearn.compose import make_column_transformer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from xgboost import XGBClassifier

from monitor.config.scoring import ScoringSettings
from monitor.core.errors import InputError
from monitor.prepare.scoring.opening import load_estimator
from monitor.updates.fitting import _fit, _seeded, _template
from tests.logs import audits, log, project

FEATURES = ["age", "lab", "ward"]
SMALL = {"n_estimators": 30, "max_depth": 4, "learning_rate": 0.25, "n_jobs": 1}


def in_corners(log_odds, a, b):
    """A change that trees can learn, and a correction of the score cannot."""
    return np.where((a > 0) == (b > 0), 0.5, -3.5)


@pytest.mark.slow
@pytest.mark.parametrize("kind", [LGBMClassifier, XGBClassifier])
@pytest.mark.parametrize("encoded", [True, False])
def test_the_whole_cycle(cli, tmp_path, capsys, kind, encoded):
    encoder = make_column_transformer((OneHotEncoder(), ["ward"]), remainder="passthrough")
    training, frame = log(0, seed=1), log(5, change=in_corners)
    if kind is XGBClassifier and not encoded:  # XGBoost 3.2 garbles its own record of levels that are not ASCII.
        training, frame = (df.replace({"ward": {"Rééducation": "Rehabilitation"}}) for df in (training, frame))
    own_categories = kind(**SMALL, **({"enable_categorical": True} if kind is XGBClassifier else {}))
    model = make_pipeline(encoder, kind(**SMALL)) if encoded else own_categories
    inputs = training[FEATURES].astype({"ward": object if encoded else "category"})
    joblib.dump(model.fit(inputs, training["label"]), tmp_path / "m.pkl")
    capsys.readouterr()
    pin = hashlib.sha256((tmp_path / "m.pkl").read_bytes()).hexdigest()
    keys = {"score": None, "artifact": "m.pkl", "artifact_sha256": pin}
    config = project(tmp_path, frame[frame["time"] < "2021-10-01"], **keys)
    harmed = cli("audit", config, "--json").json["audits"][-1]
    trials = {trial["candidate"]: trial for trial in harmed["study"]["trials"]}
    assert trials["refit_all"]["loss"] and not trials["refit_all"]["declined"]
    assert harmed["recommendation"]["action"] == "refit"
    exported = cli("export", config, "--model", "m", "--out", tmp_path / "update")
    assert exported.status == 0, exported.err
    assert (tmp_path / "update" / "model.skops").exists(), harmed["recommendation"]
    table = re.sub(r"(?m)^since = .*", "since = 2021-10-01", (tmp_path / "update" / "version.toml").read_text())
    table = re.sub(r"(?m)^reference = .*", "reference = { start = 2021-10-01, end = 2021-12-31 }", table)
    mended = cli("audit", project(tmp_path, frame, table, **keys), "--json").json["audits"][-1]
    assert mended["version"] == 2
    assert mended["metrics"]["auroc"]["value"] > harmed["metrics"]["auroc"]["value"] + 0.08


def test_a_refit_of_lightgbm_takes_the_weights_and_prints_nothing(capsys):
    frame = log(0, rows=200)
    weights = np.where(frame["label"], 9.0, 1.0)
    model = _fit(
        make_pipeline(LGBMClassifier(**SMALL)), frame[["age"]], frame["label"], SimpleNamespace(weights=weights)
    )
    assert capsys.readouterr().out == ""
    risks = model.predict_proba(frame[["age"]])[:, 1]
    assert np.average(risks, weights=weights) == pytest.approx(np.average(frame["label"], weights=weights), abs=0.02)


def test_xgboosts_own_format_can_be_fitted_again():
    frame = log(0, rows=200)
    inputs = frame[["age", "sex"]].astype({"sex": "category"})
    saved = XGBClassifier(**SMALL, enable_categorical=True).fit(inputs, frame["label"])
    loaded, _ = load_estimator(bytes(saved.get_booster().save_raw()), "", ScoringSettings(artifact="m.ubj"))
    assert loaded.predict_proba(inputs) == pytest.approx(saved.predict_proba(inputs))
    again = _seeded(_template(loaded)).set_params(n_jobs=1).fit(inputs, 1 - frame["label"])
    assert again.get_booster().num_boosted_rounds() == 30
    assert again.predict_proba(inputs)[:, 1].mean() == pytest.approx(1 - frame["label"].mean(), abs=0.02)


@pytest.mark.parametrize("level", ["Rééducation", "外科"])
def test_xgboosts_garbled_categories_are_refused_by_name(level):
    frame = log(1, rows=200).replace({"ward": {"Rééducation": level}})
    inputs = frame[FEATURES].astype({"ward": "category"})
    model = XGBClassifier(**SMALL, enable_categorical=True).fit(inputs, frame["label"])
    with pytest.raises(InputError, match="categories of 'ward' that are not ASCII"):
        audits(frame, score=None, estimator=model)
