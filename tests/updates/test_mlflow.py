"""Models saved by real MLflow, in folders and in a local tracking store."""

import os
import re

import numpy as np
import pytest
from lightgbm import LGBMClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from xgboost import XGBClassifier

from tests.logs import after, log, project

FRAME, FEATURES = log(1, rows=300), ["age", "lab"]
X, Y = FRAME[FEATURES], FRAME["label"]


@pytest.fixture
def mlflow(monkeypatch, tmp_path):
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"{(tmp_path / 'runs').as_uri()}")
    monkeypatch.setenv("MLFLOW_ALLOW_FILE_STORE", "true")
    import mlflow

    return mlflow


def audit(cli, folder, artifact, **changes):
    return cli("audit", project(folder, FRAME, score=None, categorical=None, artifact=artifact, **changes), "--json")


def assert_scores_as(ran, model):
    expected = roc_auc_score(Y[after(FRAME)], model.predict_proba(X[after(FRAME)])[:, 1])
    assert ran.json["audits"][-1]["metrics"]["auroc"]["value"] == pytest.approx(expected, abs=2e-3)


@pytest.mark.parametrize("flavour", ["sklearn", "lightgbm"])
def test_a_pickle_in_a_folder_needs_its_pin(mlflow, cli, tmp_path, flavour):
    model = (
        LGBMClassifier(n_estimators=5, n_jobs=1, verbose=-1) if flavour == "lightgbm" else LogisticRegression()
    ).fit(X, Y)
    getattr(mlflow, flavour).save_model(model, tmp_path / "m", serialization_format="cloudpickle", pip_requirements=[])
    (pin,) = re.findall("[0-9a-f]{64}", audit(cli, tmp_path, "m").err)
    assert "has changed" in audit(cli, tmp_path, "m", artifact_sha256="0" * 64).err
    assert_scores_as(audit(cli, tmp_path, "m", artifact_sha256=pin), model)


def test_xgboost_by_a_file_uri_without_telemetry(mlflow, cli, tmp_path, monkeypatch):
    model = XGBClassifier(n_estimators=5, n_jobs=1).fit(X, Y)
    mlflow.xgboost.save_model(model, tmp_path / "m", pip_requirements=[])
    monkeypatch.delenv("MLFLOW_DISABLE_TELEMETRY")
    assert_scores_as(audit(cli, tmp_path, (tmp_path / "m").as_uri()), model)
    assert os.environ["MLFLOW_DISABLE_TELEMETRY"] == "true"


def test_onnx_with_its_weights_in_another_file(mlflow, cli, tmp_path):
    from onnx import TensorProto, helper, numpy_helper

    model = LogisticRegression().fit(X, Y)
    arrays = {"w": np.tile(model.coef_.T, 400), "mean": np.full((400, 1), 1 / 400), "b": model.intercept_}
    steps = [("MatMul", ["x", "w"], ["h"]), ("Gemm", ["h", "mean", "b"], ["z"]), ("Sigmoid", ["z"], ["p"])]
    graph = helper.make_graph(
        [helper.make_node(*step) for step in steps],
        "g",
        [helper.make_tensor_value_info("x", TensorProto.FLOAT, [None, 2])],
        [helper.make_tensor_value_info("p", TensorProto.FLOAT, [None, 1])],
        [numpy_helper.from_array(array.astype(np.float32), name) for name, array in arrays.items()],
    )
    network = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    mlflow.onnx.save_model(network, tmp_path / "m", pip_requirements=[])
    assert (tmp_path / "m" / "model.onnx").stat().st_size < 1000
    assert_scores_as(audit(cli, tmp_path, "m"), model)


def test_a_moved_alias_is_refused(mlflow, cli, tmp_path):
    models, client = [LogisticRegression(C=c).fit(X, Y) for c in (1, 0.001)], mlflow.MlflowClient()
    for model in models:
        with mlflow.start_run() as run:
            mlflow.sklearn.log_model(
                model, name="model", registered_model_name="risk", serialization_format="skops", pip_requirements=[]
            )
    client.set_registered_model_alias("risk", "champion", "1")
    assert_scores_as(audit(cli, tmp_path, "models:/risk@champion"), models[0])
    client.set_registered_model_alias("risk", "champion", "2")
    assert "is not the file that version 1" in audit(cli, tmp_path, "models:/risk@champion").err
    assert "MLflow cannot fetch" in audit(cli, tmp_path, "models:/absent/1").err
    (other := tmp_path / "other").mkdir()
    assert_scores_as(audit(cli, other, f"runs:/{run.info.run_id}/model"), models[1])


@pytest.mark.parametrize(
    ("description", "message"),
    [
        ("", "not an MLflow model"),
        ("flavors: {pytorch: {}}", "none of the flavours"),
        ("flavors: {xgboost: {data: ../log.csv}}", "outside its folder"),
        ("flavors: {xgboost: {data: absent.ubj}}", "cannot be read"),
    ],
)
def test_a_folder_that_cannot_be_used(cli, tmp_path, description, message):
    (tmp_path / "m").mkdir()
    (tmp_path / "m" / "MLmodel").write_text(description)
    assert message in audit(cli, tmp_path, "m").err
