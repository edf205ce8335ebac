"""Models that the service runs."""

import hashlib

import joblib
import numpy as np
import onnx.parser
import pytest
import skops.io
from sklearn.compose import make_column_transformer
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder

from tests.logs import after, log, project

INPUTS = ["age", "lab", "ward"]
FRAME = log(1).assign(ward=lambda df: np.where(df["label"] & (df.index % 3 == 0), 3, df.index % 4))
LATER, PAST = FRAME[after(FRAME)], FRAME[~after(FRAME)]


def fitted(final):
    encode = make_column_transformer((OneHotEncoder(handle_unknown="ignore"), ["ward"]), remainder="passthrough")
    return make_pipeline(encode, final).fit(PAST[INPUTS], PAST["label"])


def auroc(cli, folder, frame=FRAME, **keys):
    return cli("audit", project(folder, frame, score=None, **keys), "--json").json["audits"][0]["metrics"]["auroc"][
        "value"
    ]


@pytest.mark.parametrize("final", [LogisticRegression(max_iter=500), RandomForestClassifier(10, max_depth=3)], ids=str)
def test_a_skops_pipeline_is_given_its_levels_as_it_knew_them(cli, tmp_path, final):
    skops.io.dump(model := fitted(final), tmp_path / "m.skops")
    theirs = roc_auc_score(LATER["label"], model.predict_proba(LATER[INPUTS])[:, 1])
    assert auroc(cli, tmp_path, artifact="m.skops") == pytest.approx(theirs)


def test_a_pickle_needs_its_hash(cli, tmp_path):
    joblib.dump(fitted(LogisticRegression(max_iter=500)), tmp_path / "m.joblib")
    for keys in ({}, {"artifact_sha256": "0" * 64}):
        ran = cli("audit", project(tmp_path, FRAME, score=None, artifact="m.joblib", **keys))
        assert (ran.status, "artifact_sha256" in ran.err) == (2, True)
    digest = hashlib.sha256((tmp_path / "m.joblib").read_bytes()).hexdigest()
    assert auroc(cli, tmp_path, artifact="m.joblib", artifact_sha256=digest) > 0.75


def test_foreign_code_in_a_skops_file_needs_trust(cli, tmp_path):
    skops.io.dump(make_pipeline(FunctionTransformer(after), LogisticRegression()), tmp_path / "m.skops")
    ran = cli("audit", project(tmp_path, FRAME, score=None, artifact="m.skops"))
    assert (ran.status, "trusted_types = ['tests.logs.after']" in ran.err) == (2, True)


def test_a_feed_that_the_model_cannot_take_is_a_finding(cli, tmp_path):
    skops.io.dump(fitted(LogisticRegression(max_iter=500)), tmp_path / "m.skops")
    config = project(tmp_path, FRAME.assign(lab=FRAME["lab"].mask(after(FRAME))), score=None, artifact="m.skops")
    assert cli("audit", config, "--json").json["audits"][0]["recommendation"]["action"] == "investigate"


def save_onnx(folder, graph):
    header = '<ir_version: 9, opset_import: ["" : 13, "ai.onnx.ml" : 2]>'
    onnx.save(onnx.parser.parse_model(header + graph), folder / "m.onnx")


def test_onnx_with_a_table(cli, tmp_path):
    save_onnx(
        tmp_path,
        """g (float[n, 2] x) => (float[n, 1] risk) <float[2, 1] w = {0.1, -0.8}, float[1] b = {-4}> {
            z = Gemm(x, w, b)
            risk = Sigmoid(z) }""",
    )
    assert auroc(cli, tmp_path, artifact="m.onnx") == pytest.approx(
        roc_auc_score(LATER["label"], LATER["score"]), abs=1e-3
    )


def test_onnx_with_text(cli, tmp_path):
    save_onnx(
        tmp_path,
        """g (string[n] words) => (float[n] risk) {
            risk = ai.onnx.ml.LabelEncoder<keys_strings = ["very ill"],
                values_floats = [0.3], default_float = 0.07>(words) }""",
    )
    frame = FRAME.assign(note=np.where(FRAME["score"] > 0.2, "very ill", "quite well"))
    theirs = roc_auc_score(LATER["label"], LATER["score"] > 0.2)
    assert auroc(cli, tmp_path, frame, artifact="m.onnx", text=["note"]) == pytest.approx(theirs)


def test_a_functions_error_quotes_no_data(cli, tmp_path):
    (tmp_path / "model.py").write_text("def predict(frame):\n    raise ValueError(f'PRIVATE {frame}')")
    ran = cli("audit", project(tmp_path, FRAME, score=None, function="model.py:predict"))
    assert (ran.status, "ValueError" in ran.err, "PRIVATE" in ran.err) == (2, True, False)
