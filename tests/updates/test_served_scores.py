"""Each loader's scores against the library's own prediction."""

import hashlib
import re

import joblib
import lightgbm
import numpy as np
import onnx
import onnxruntime
import pytest
import skops.io
import xgboost
from onnx import TensorProto, helper, numpy_helper
from scipy.special import expit
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.pipeline import make_pipeline
from sklearn.tree import DecisionTreeClassifier

from monitor.core.errors import InputError
from tests.logs import after, audits, log, project

FRAME = log(1, rows=300)
X, Y = FRAME[["lab", "age"]], FRAME["label"]  # The configuration lists them the other way round.


@pytest.fixture
def mlflow(monkeypatch):
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    import mlflow

    return mlflow


@pytest.fixture
def audit(cli, tmp_path):
    def run(artifact, **changes):
        config = project(tmp_path, FRAME, score=None, artifact=artifact, **{"categorical": None} | changes)
        return cli("audit", config, "--json")

    return run


def assert_served(ran, risks):
    assert ran.status != 2, ran.err
    metrics, labels, risks = ran.json["audits"][-1]["metrics"], Y[after(FRAME)], np.ravel(risks)[after(FRAME)]
    assert metrics["auroc"]["value"] == pytest.approx(roc_auc_score(labels, risks), abs=1e-3)
    assert metrics["oe_ratio"]["value"] == pytest.approx(labels.sum() / risks.sum(), abs=1e-3)


def trained(objective, **more):
    return xgboost.train({"objective": objective, "nthread": 1}, xgboost.DMatrix(X[:600], Y[:600]), 30, **more)


def sha256(file):
    return hashlib.sha256(file.read_bytes()).hexdigest()


def network(weights=(-0.8, 0.1)):
    arrays = {"w": np.array(weights)[:, None], "b": np.array([-4.0])}
    graph = helper.make_graph(
        [helper.make_node("Gemm", ["x", "w", "b"], ["z"]), helper.make_node("Sigmoid", ["z"], ["p"])],
        "g",
        [helper.make_tensor_value_info("x", TensorProto.DOUBLE, [None, 2])],
        [helper.make_tensor_value_info("p", TensorProto.DOUBLE, [None, 1])],
        [numpy_helper.from_array(array, name) for name, array in arrays.items()],
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)


@pytest.mark.parametrize("objective", ["binary:logitraw", "reg:logistic"])
def test_xgboosts_objective_is_followed(audit, tmp_path, objective):
    (booster := trained(objective)).save_model(tmp_path / "m.json")
    served = booster.predict(xgboost.DMatrix(X))
    assert_served(audit("m.json"), expit(served) if objective == "binary:logitraw" else served)


def test_log_odds_inside_a_pipeline(audit, tmp_path):
    model = make_pipeline(xgboost.XGBClassifier(objective="binary:logitraw", n_estimators=5, n_jobs=1)).fit(X, Y)
    joblib.dump(model, tmp_path / "m.pkl")
    served = expit(model.predict(X, output_margin=True))
    assert_served(audit("m.pkl", artifact_sha256=sha256(tmp_path / "m.pkl")), served)


def test_an_objective_without_probabilities_is_named(audit, tmp_path):
    trained("reg:squarederror").save_model(tmp_path / "m.json")
    assert "reg:squarederror, gives no probabilities" in audit("m.json").err


@pytest.mark.parametrize("artifact", ["m.json", "m.pkl"])
def test_hinge_loss_is_audited_as_the_flag_that_it_gives(audit, tmp_path, artifact):
    model = xgboost.XGBClassifier(objective="binary:hinge", n_estimators=20, n_jobs=1).fit(X[:600], Y[:600])
    model.get_booster().save_model(tmp_path / "m.json")
    joblib.dump(make_pipeline(model), tmp_path / "m.pkl")
    metrics = audit(artifact, artifact_sha256=sha256(tmp_path / artifact)).json["audits"][-1]["metrics"]
    assert metrics["recall"]["value"] == pytest.approx(model.predict(X)[after(FRAME) & (Y == 1)].mean(), abs=1e-3)
    assert metrics["auroc"] == {"value": None, "reason": "the model gives yes or no, not a score"}


def test_a_pickled_xgboost_booster(audit, tmp_path):
    joblib.dump(booster := trained("binary:logistic"), file := tmp_path / "m.pkl")
    assert_served(audit("m.pkl", artifact_sha256=sha256(file)), booster.predict(xgboost.DMatrix(X)))


def light_booster(objective, inputs=X, labels=Y, **more):
    """It keeps the trees after its best iteration."""
    fitted, held_out = (lightgbm.Dataset(inputs[rows], labels[rows]) for rows in (slice(600), slice(600, None)))
    stopping = {"valid_sets": [held_out], "callbacks": [lightgbm.early_stopping(30, verbose=False)]}
    settings = {"objective": objective, "num_threads": 1, "verbose": -1, **more}
    return lightgbm.train(settings, fitted, keep_training_booster=True, **stopping)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("form", ["text", "pickle", "mlflow"])
def test_a_lightgbm_booster_stops_at_its_best_iteration(audit, mlflow, tmp_path, form):
    inputs = X.assign(ward=FRAME["ward"].astype("category"))
    booster, file = light_booster("binary", inputs), tmp_path / "m"
    served = booster.predict(inputs)
    assert np.abs(served - booster.predict(inputs, num_iteration=-1)).max() > 0.1
    if form == "mlflow":
        mlflow.lightgbm.save_model(booster, file, pip_requirements=[])
        served = mlflow.pyfunc.load_model(str(file)).predict(inputs)
        (file,) = file.glob("model.*")
    elif form == "text":
        booster.save_model(file)
    else:
        joblib.dump(booster, file)
    assert_served(audit("m", artifact_sha256=sha256(file), categorical=["ward"]), served)


def test_a_lightgbm_boosters_objective_is_followed(audit, tmp_path):
    joblib.dump(booster := light_booster("regression", labels=FRAME["score"]), file := tmp_path / "m.pkl")
    assert "regression, gives no probabilities" in audit("m.pkl", artifact_sha256=sha256(file)).err
    errors = (booster.predict(X) - FRAME["score"])[after(FRAME)]
    ran = audit("m.pkl", artifact_sha256=sha256(file), task="regression", label="score", threshold=None)
    assert ran.json["audits"][-1]["metrics"]["mae"]["value"] == pytest.approx(errors.abs().mean(), abs=1e-4)


@pytest.mark.parametrize("damage", [lambda text: text[:2000], lambda text: text.replace("num_leaves=", "leaves=")])
def test_a_damaged_lightgbm_file_is_refused(audit, tmp_path, damage):
    (tmp_path / "m.txt").write_text(damage(light_booster("binary").model_to_string()))
    assert "cannot be loaded" in audit("m.txt").err


@pytest.mark.parametrize("logged", [False, True])
@pytest.mark.parametrize("wrapped", [False, True])
def test_early_stopping_follows_the_class(audit, mlflow, tmp_path, wrapped, logged):
    model = xgboost.XGBClassifier(early_stopping_rounds=20, n_jobs=1)
    model.fit(X[:600], Y[:600], eval_set=[(X[600:], Y[600:])], verbose=False)
    best, every = model.predict_proba(X)[:, 1], model.get_booster().predict(xgboost.DMatrix(X))
    assert np.abs(best - every).max() > 0.1
    saved = model if wrapped else model.get_booster()
    if logged:
        mlflow.xgboost.save_model(saved, tmp_path / "m", pip_requirements=[])
    else:
        saved.save_model(tmp_path / "m.ubj")
    assert_served(audit("m" if logged else "m.ubj"), best if wrapped else every)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("flavour", ["sklearn", "xgboost", "onnx"])
def test_a_signature_orders_the_columns(audit, mlflow, tmp_path, flavour):
    saving = {"path": tmp_path / "m", "signature": mlflow.models.infer_signature(X), "pip_requirements": []}
    if flavour == "sklearn":
        model = LogisticRegression().fit(X.to_numpy(), Y)
        mlflow.sklearn.save_model(model, serialization_format="skops", pyfunc_predict_fn="predict_proba", **saving)
    elif flavour == "xgboost":
        booster = xgboost.train({"objective": "binary:logistic", "nthread": 1}, xgboost.DMatrix(X.to_numpy(), Y), 5)
        mlflow.xgboost.save_model(booster, **saving)
    else:
        mlflow.onnx.save_model(network(), **saving)
    served = mlflow.pyfunc.load_model(str(tmp_path / "m")).predict(FRAME[["age", "lab"]])
    assert_served(audit("m"), np.asarray(served).reshape(len(X), -1)[:, -1])
    assert "takes the column 'lab'" in audit("m", numeric=["age"]).err


def test_a_pin_covers_onnx_weights_in_a_second_file(audit, tmp_path):
    file, weights = tmp_path / "m.onnx", tmp_path / "m.data"
    onnx.save(network(), file, save_as_external_data=True, location=weights.name, size_threshold=0)
    (served,) = onnxruntime.InferenceSession(file).run(None, {"x": X.to_numpy()})
    (pin,) = re.findall("[0-9a-f]{64}", audit("m.onnx", artifact_sha256=sha256(file)).err)
    assert_served(audit("m.onnx", artifact_sha256=pin, numeric=list(X)), served)
    weights.write_bytes(bytes(weights.stat().st_size))
    assert "has changed" in audit("m.onnx", artifact_sha256=pin).err
    weights.unlink()
    assert "must be in the same folder" in audit("m.onnx").err


def test_another_model_class_is_another_model(audit, mlflow, tmp_path):
    mlflow.xgboost.save_model(trained("binary:logistic"), tmp_path / "m", pip_requirements=[])
    assert audit("m").status != 2
    file = tmp_path / "m/MLmodel"
    file.write_text(file.read_text().replace("core.Booster", "sklearn.XGBClassifier"))
    assert "is not the file that version 1 was audited with" in audit("m").err


def test_a_single_onnx_file_keeps_its_checksum(audit, tmp_path):
    onnx.save(network(), file := tmp_path / "m.onnx")
    (served,) = onnxruntime.InferenceSession(file).run(None, {"x": X.to_numpy()})
    assert_served(audit("m.onnx", artifact_sha256=sha256(file), numeric=list(X)), served)


def test_a_probability_outside_0_to_1_is_refused():
    class Doubled(LogisticRegression):
        def predict_proba(self, inputs):
            return 2 * super().predict_proba(inputs)

    with pytest.raises(InputError, match="outside 0 to 1"):
        audits(FRAME, score=None, estimator=Doubled().fit(X, Y))


@pytest.mark.parametrize("objective", ["reg:logistic", "binary:logistic"])
def test_xgboost_predicts_a_share_in_a_regression(audit, tmp_path, objective):
    (booster := trained(objective)).save_model(tmp_path / "m.json")
    errors = (booster.predict(xgboost.DMatrix(X)) - FRAME["score"])[after(FRAME)]
    ran = audit("m.json", task="regression", label="score", threshold=None)
    assert ran.json["audits"][-1]["metrics"]["mae"]["value"] == pytest.approx(errors.abs().mean(), abs=1e-3)


@pytest.mark.slow
def test_an_exported_refit_needs_no_signature(cli, mlflow, tmp_path):
    model = DecisionTreeClassifier(max_depth=3, min_samples_leaf=50, random_state=0).fit(X.to_numpy(), Y)
    saving = {"signature": mlflow.models.infer_signature(X), "serialization_format": "skops", "pip_requirements": []}
    mlflow.sklearn.save_model(model, tmp_path / "m", skops_trusted_types=["sklearn.tree._tree.Tree"], **saving)
    frame = log(3, change=lambda log_odds, a, b: np.where((a > 0.5) & (b > 0), 2.0, -3.0))  # A tree learns this.
    config = project(tmp_path, frame, score=None, categorical=None, artifact="m")
    cli("audit", config)
    exported = cli("export", config, "--model", "m", "--out", tmp_path / "update")
    assert exported.status == 0, exported.err
    file = tmp_path / "update" / "model.skops"
    refit = skops.io.load(file, trusted=skops.io.get_untrusted_types(file=file))
    assert isinstance(refit, DecisionTreeClassifier)
    assert list(refit.feature_names_in_) == list(X)
