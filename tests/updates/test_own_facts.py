"""A model gets the levels that it knows, and its classes and threshold are read from it. The data is synthetic."""

import hashlib
import sys
import tomllib
from datetime import datetime

import joblib
import numpy as np
import pandas as pd
import pytest
from lightgbm import LGBMClassifier, LGBMRegressor
from scipy.special import expit
from skl2onnx import to_onnx
from skl2onnx.common.data_types import FloatTensorType
from sklearn.compose import make_column_transformer
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import FixedThresholdClassifier, TunedThresholdClassifierCV
from sklearn.multioutput import MultiOutputClassifier
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.svm import LinearSVC
from xgboost import XGBClassifier

from monitor.audit.reference.plan import plan_afresh
from monitor.core.errors import InputError
from monitor.core.periods import Span
from monitor.core.rows import Rows
from monitor.jobs.loading import load_model
from monitor.prepare.reader import Reader
from monitor.tasks import task_of
from monitor.updates.fitting import Learners
from monitor.updates.space import SearchSpace
from tests.logs import after, log, project, reweighted, settings

EFFECTS = {"250.0": 1.5, "250.00": -1.5, "C1": 1.0, "c1": -1.0, "V10": 0.5, "401.0": 2.0}
RNG = np.random.default_rng(0)
FRAME = log(1, 400).drop_duplicates("time").reset_index(drop=True)
FRAME["icd 9"] = RNG.choice(list(EFFECTS), len(FRAME))
FRAME["label"] = (RNG.random(len(FRAME)) < expit(FRAME["icd 9"].map(EFFECTS) + FRAME["age"] / 10 - 7)).astype(int)
FRAME["end"] = FRAME["label"].map({1: "Died", 0: "Survived"})
FRAME["stay"] = np.array(["short", "medium", "long"])[np.digitize(FRAME["age"] + 9 * FRAME["label"], [58, 68])]
LATER = FRAME[after(FRAME)]
CODED, NUMBERS = ["age", "icd 9"], ["age", "lab"]
BY_CODE = {"numeric": ["age"], "categorical": ["icd 9"]}
# Later rows spell one level in a way that no model has met.
RESPELT = FRAME.assign(**{"icd 9": FRAME["icd 9"].mask(after(FRAME) & (FRAME["icd 9"] == "V10"), "v10")})


def pickled(folder, model):
    joblib.dump(model, folder / "m.joblib")
    return {"artifact": "m.joblib", "artifact_sha256": hashlib.sha256((folder / "m.joblib").read_bytes()).hexdigest()}


def converted(folder, model, *example, **options):
    (folder / "m.onnx").write_bytes(to_onnx(model, *example, **options).SerializeToString())
    return {"artifact": "m.onnx"}


def read(folder, frame=FRAME, **keys):
    """The plan, the reader and the rows after the reference."""
    frame.to_csv(folder / "log.csv", index=False)
    keys = settings(**{"source": "log.csv", "score": None, "threshold": None, "categorical": None} | keys)
    (version,) = load_model("m", keys, folder).versions
    plan, reader = plan_afresh("m", Reader.open(version, task_of(version), datetime(2022, 1, 1)))
    return plan, reader, reader.read(Span(start="2021-01-01", end="2021-03-31")).rows


def refitted(plan, rows):
    space = SearchSpace(plan.version.inputs, plan.version.checks.updates, plan.version.scoring, plan.scorer)
    return Learners(space, plan.strategy).refit(rows).fit(rows)


def encoded():
    encode = make_column_transformer((OneHotEncoder(), [1]), ("passthrough", [0]))
    return make_pipeline(encode, LogisticRegression(max_iter=500))


@pytest.mark.parametrize("kind", ["pickle", "onnx"])
def test_levels_that_a_model_tells_apart_stay_apart(tmp_path, kind):
    model = encoded().fit(inputs := FRAME[CODED].set_axis(["age", "icd"], axis=1), FRAME["label"])
    example = inputs[:1].astype({"age": "float32", "icd": object})
    keys = pickled(tmp_path, model) if kind == "pickle" else converted(tmp_path, model, example)
    plan, _, rows = read(
        tmp_path, RESPELT.rename(columns={"icd 9": "icd"}), numeric=["age"], categorical=["icd"], **keys
    )
    later = inputs[after(FRAME)]
    assert rows.scores == pytest.approx(model.predict_proba(later)[:, 1], abs=1e-5)
    assert set(Rows.concat([rows, rows]).named({}).features["icd"].categories) >= {"250.0", "250.00", "C1", "c1"}
    if kind == "pickle":
        theirs = encoded().fit(later, LATER["label"]).predict_proba(later)[:, 1]
        assert refitted(plan, rows).score(rows) == pytest.approx(theirs, abs=1e-5)


def test_a_function_gets_the_references_spellings(tmp_path):
    (tmp_path / "f.py").write_text(f"def f(frame):\n    return 0.5 + frame['icd 9'].map({EFFECTS}) / 5")
    rows = read(tmp_path, RESPELT, function="f.py:f", **BY_CODE)[2]
    assert rows.scores == pytest.approx(0.5 + LATER["icd 9"].map(EFFECTS) / 5)


def test_spellings_that_a_function_scores_alike_are_one_level(tmp_path):
    (tmp_path / "f.py").write_text("def f(frame):\n    return frame['age'] / 200")
    assert len(read(tmp_path, function="f.py:f", **BY_CODE)[2].features["icd 9"].categories) == 4


@pytest.mark.parametrize("piped", [False, True])
@pytest.mark.parametrize("kind", ["lightgbm", "xgboost"])
def test_boosters_get_their_categories_and_names(tmp_path, kind, piped):
    def new():
        booster = (
            LGBMClassifier(n_estimators=9, verbose=-1, n_jobs=1)
            if kind == "lightgbm"
            else XGBClassifier(n_estimators=9, enable_categorical=True, n_jobs=1)
        )
        scale = make_column_transformer((StandardScaler(), ["age"]), remainder="passthrough")
        return make_pipeline(scale.set_output(transform="pandas"), booster) if piped else booster

    frame = RESPELT.assign(floor=FRAME.index % 3 + 2 * FRAME["label"])
    inputs = (
        FRAME[CODED]
        .assign(floor=frame["floor"])
        .astype({"icd 9": pd.CategoricalDtype(list(EFFECTS)), "floor": "category"})
    )
    model, later = new().fit(inputs, FRAME["label"]), inputs[after(FRAME)]
    plan, _, rows = read(tmp_path, frame, numeric=["age"], categorical=["floor", "icd 9"], **pickled(tmp_path, model))
    assert rows.scores == pytest.approx(model.predict_proba(later)[:, 1])
    theirs = new().fit(later, LATER["label"]).predict_proba(later)[:, 1]
    assert refitted(plan, rows).score(rows) == pytest.approx(theirs)


def test_boosters_of_other_tasks_are_refitted(tmp_path):
    frame = FRAME.assign(stay=FRAME["stay"].factorize()[0])
    model = XGBClassifier(n_estimators=5, n_jobs=1).fit(FRAME[NUMBERS], frame["stay"])
    keys = {"task": "multiclass", "label": "stay", "classes": ["2", "0", "1"]}
    plan, _, rows = read(tmp_path, frame, **keys, **pickled(tmp_path, model))
    theirs = model.fit(LATER[NUMBERS], frame["stay"][after(frame)]).predict_proba(LATER[NUMBERS])
    assert refitted(plan, rows).score(rows) == pytest.approx(theirs[:, [2, 0, 1]])
    model = LGBMRegressor(n_estimators=5, verbose=-1, n_jobs=1).fit(FRAME[NUMBERS].to_numpy(), FRAME["score"])
    rows = read(tmp_path, task="regression", label="score", **pickled(tmp_path, model))[2]
    assert rows.scores == pytest.approx(model.booster_.predict(LATER[NUMBERS].to_numpy()))


@pytest.mark.parametrize("zipmap", [True, False])
@pytest.mark.parametrize("kind", [LogisticRegression, GaussianNB])
def test_onnx_classes_are_read_by_name(tmp_path, kind, zipmap):
    inputs, later = FRAME[NUMBERS].to_numpy("float32"), LATER[NUMBERS].to_numpy("float32")
    for keys, columns in (
        ({"label": "end", "positive": "Died"}, 0),
        ({"label": "stay", "task": "ordinal", "classes": ["short", "medium", "long"]}, [2, 1, 0]),
    ):
        model = kind().fit(inputs.astype(float), FRAME[keys["label"]].to_numpy(str))
        rows = read(tmp_path, **keys, **converted(tmp_path, model, inputs[:1], options={"zipmap": zipmap}))[2]
        assert rows.scores == pytest.approx(model.predict_proba(later)[:, columns], abs=1e-4)


@pytest.mark.parametrize("batch", [1, 7])
def test_onnx_with_a_fixed_batch(tmp_path, batch):
    model = LogisticRegression().fit(FRAME[NUMBERS].to_numpy(), FRAME["label"])
    rows = read(tmp_path, **converted(tmp_path, model, initial_types=[("x", FloatTensorType([batch, 2]))]))[2]
    assert rows.scores == pytest.approx(model.predict_proba(LATER[NUMBERS].to_numpy())[:, 1], abs=1e-5)


@pytest.mark.parametrize(
    "model",
    [
        FixedThresholdClassifier(LogisticRegression(), threshold=0.15, pos_label="Died"),
        FixedThresholdClassifier(RandomForestClassifier(10, random_state=0), threshold=0.7),
        FixedThresholdClassifier(LogisticRegression(), threshold=1.0, response_method="decision_function"),
        FixedThresholdClassifier(LinearSVC(), threshold=-0.4, pos_label="Died"),
        make_pipeline(StandardScaler(), TunedThresholdClassifierCV(LogisticRegression(), cv=2)),
    ],
)
def test_the_threshold_inside_a_model_gives_its_own_flags(tmp_path, model):
    model.fit(FRAME[NUMBERS], FRAME["end"])
    plan, reader, rows = read(tmp_path, label="end", positive="Died", **pickled(tmp_path, model))
    flags, kind = model.predict(LATER[NUMBERS]) == "Died", plan.baseline.score_type
    assert (plan.baseline.outcomes(rows).flags == flags).all()
    strata = reader.preparation.task.strata(rows, kind)
    assert ((strata == strata.max()) == flags).all()
    refit = refitted(plan, rows)
    theirs = refit.estimator.predict(LATER[NUMBERS]) == "Died"
    assert ((refit.score(rows) >= plan.baseline.threshold) == theirs).all()


def test_a_configured_threshold_wins_and_labels_share_their_own(tmp_path):
    model = FixedThresholdClassifier(LogisticRegression(), threshold=0.15).fit(FRAME[NUMBERS], FRAME["label"])
    assert read(tmp_path, threshold=0.3, **pickled(tmp_path, model))[0].baseline.threshold == 0.3
    frame = FRAME.assign(other=(FRAME["stay"] == "long").astype(int))
    model = MultiOutputClassifier(model).fit(frame[NUMBERS], frame[["label", "other"]])
    keys = {"task": "multilabel", "label": {"a": "label", "b": "other"}}
    assert read(tmp_path, frame, **keys, **pickled(tmp_path, model))[0].baseline.threshold == 0.15


@pytest.mark.slow
def test_an_export_keeps_the_models_threshold(cli, tmp_path):
    frame = log(2, 1500, change=reweighted)
    past = frame[~after(frame)]
    model = FixedThresholdClassifier(LogisticRegression(), threshold=0.15).fit(past[NUMBERS], past["label"])
    config = project(tmp_path, frame, score=None, threshold=None, **pickled(tmp_path, model))
    ran = cli("export", config, "--model", "m", "--out", tmp_path / "out")
    assert ran.status == 0, ran.err
    (version,) = tomllib.loads((tmp_path / "out/version.toml").read_text())["models"]["m"]["versions"]
    assert version["threshold"] == 0.15


def test_a_missing_library_is_named(tmp_path, monkeypatch):
    keys = pickled(tmp_path, LGBMClassifier(n_estimators=2, verbose=-1).fit(FRAME[NUMBERS], FRAME["label"]))
    monkeypatch.setitem(sys.modules, "lightgbm.sklearn", None)
    with pytest.raises(InputError, match="needs the Python module 'lightgbm"):
        read(tmp_path, **keys)


def test_a_stray_value_among_yes_or_no_scores_is_named(tmp_path):
    frame = FRAME.assign(flag=np.where(FRAME.index % 97 == 50, "pending", np.where(FRAME["age"] > 65, "Yes", "No")))
    with pytest.raises(InputError, match="neither yes nor no"):
        read(tmp_path, frame, score="flag")
    scores = read(tmp_path, frame, score="flag", missing=["pending"])[2].scores
    np.testing.assert_array_equal(scores, frame["flag"][after(frame)].map({"Yes": 1, "No": 0}))
