"""A model that only the user's own function can train, through the audit, the advice and the export."""

import json
import re

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

from monitor import audit_frame
from tests.logs import after, audits, interacting, log, project, reweighted, settings

# The risk depends on the first and the last of three hourly values, and the summaries hold only the last.
FITTING = """
import numpy as np
from sklearn.linear_model import LogisticRegression


def fit(sequences, labels, weights=None):
    model = LogisticRegression().fit(sequences.values[:, :, 0], labels, weights)
    return model.coef_[0], model.intercept_[0]
"""
TRAINING = """
import json
import pathlib

import numpy as np
import onnx.parser
from scipy.special import expit

from fitting import fit


def deployed(features, sequences):
    return expit(sequences.values[:, :, 0] @ [-0.8, 0, 1] - 2)


def as_function(features, labels, sequences, weights, patients):
    print("epoch 1")
    with open(pathlib.Path(__file__).with_name("calls"), "a") as calls:
        print(json.dumps([len(labels), weights.mean(), weights.std(), len(set(patients))]), file=calls)
    slopes, intercept = fit(sequences, labels, weights)
    return lambda features, sequences: expit(sequences.values[:, :, 0] @ slopes + intercept)


def as_onnx(features, labels, sequences, folder):
    slopes, intercept = fit(sequences, labels)
    model = onnx.parser.parse_model('''<ir_version: 9, opset_import: ["" : 13]>
        net (float[cases, 3, 1] sequence) => (float[cases, 1] risk) {
            steps = Flatten(sequence)
            log_odds = Gemm(steps, slopes, intercept)
            risk = Sigmoid(log_odds)
        }''')
    for name, array in {"slopes": slopes[:, None], "intercept": intercept[None]}.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(array.astype(np.float32), name))
    onnx.save(model, folder / "net.onnx", save_as_external_data=True, size_threshold=0)
    return folder / "net.onnx"


def forgets_to_return(features, labels):
    pass


def gives_gaps(features, labels):
    return lambda features: np.full(len(features), np.nan)
"""
CHART = {"source": "chart.parquet", "time": "time", "variable": "item", "value": "value", "variables": ["pulse"]}
CHART |= {"look_back": "3h", "summaries": ["last"]}


def network_project(folder, train, until="2022", **updates):
    frame = log(3, rows=1500, change=reweighted)
    steps = {150: frame["lab"] - 5, 90: 0.0, 30: (frame["age"] - 60) / 10}
    chart = [frame.assign(time=frame["time"] - pd.Timedelta(minutes=ago), value=step) for ago, step in steps.items()]
    pd.concat(chart).assign(item="pulse").to_parquet(folder / "chart.parquet")
    (folder / "fitting.py").write_text(FITTING)
    (folder / "net.py").write_text(TRAINING)
    keys = {"score": None, "numeric": None, "categorical": None, "function": "net.py:deployed", "stay": "mrn"}
    updates |= {"train": f"net.py:{train}", "max_fits": 6}
    return project(folder, frame[~after(frame, until)], measurements=CHART, updates=updates, **keys), frame


@pytest.mark.slow
@pytest.mark.parametrize(("train", "file"), [("as_function", "model.pickle"), ("as_onnx", "model.onnx")])
def test_a_sequence_model_is_refitted_exported_and_healthy_again(cli, tmp_path, train, file):
    config, frame = network_project(tmp_path, train, until="2021-07-01")
    audit = cli("audit", config, "--json").json["audits"][-1]
    assert (audit["recommendation"]["action"], audit["study"]["winner"]) == ("refit", "refit_recent")
    (comparison,) = [comparison for comparison in audit["comparisons"] if comparison["candidate"] == "refit_recent"]
    assert comparison["differences"]["auroc"]["low"] > 0 and comparison["recall"]["p"] <= 1

    assert cli("export", config, "--model=m", "--out", tmp_path / "update").status == 0
    card = json.loads((tmp_path / "update/model.json").read_text())
    assert card["sequences"]["variables"] == ["pulse"]
    assert ("scipy" if file == "model.pickle" else "onnxruntime") in card["libraries"]
    assert not re.search(b"detectors|monitor", (tmp_path / "update" / file).read_bytes())
    table = (tmp_path / "update/version.toml").read_text()
    assert f'artifact = "update/{file}"' in table and "artifact_sha256" in table
    since = next(line for line in table.splitlines() if line.startswith("since"))
    config.write_text(config.read_text() + table.replace(since, "since = 2021-07-01"))
    frame.to_csv(tmp_path / "log.csv", index=False)
    last = cli("audit", config, "--json").json["audits"][-1]
    assert (last["version"], last["recommendation"]["action"]) == (2, "keep")


@pytest.mark.parametrize(("budget", "calls"), [(4, 4), (7, 4), (12, 8)])
def test_training_keeps_to_its_budget_and_gets_the_weights(cli, tmp_path, budget, calls):
    config, _ = network_project(tmp_path, "as_function", until="2021-04-01", max_trainings=budget)
    (audit,) = cli("audit", config, "--json").json["audits"]
    rows, means, spreads, patients = np.array([*map(json.loads, (tmp_path / "calls").read_text().splitlines())]).T
    assert len(rows) == calls and np.allclose(means, 1) and (rows == patients).all()
    assert (spreads > 0).any() == (budget == 12)
    assert any("max_trainings" in (trial["declined"] or "") for trial in audit["study"]["trials"]) == (budget < 12)


@pytest.mark.parametrize(("train", "why"), [("forgets_to_return", "returned NoneType"), ("gives_gaps", "no score")])
def test_a_training_function_that_gives_no_model_is_named(cli, tmp_path, train, why):
    config, _ = network_project(tmp_path, train, until="2021-04-01")
    (audit,) = cli("audit", config, "--json").json["audits"]
    assert why in next(trial["declined"] for trial in audit["study"]["trials"] if trial["candidate"] == "refit_recent")


def test_the_backtest_deploys_a_trained_function(cli, tmp_path):
    config, _ = network_project(tmp_path, "as_function", max_trainings=4)
    losses = cli("backtest", config, "--model=m", "--json").json["losses"]
    assert max(losses["advice"], losses["always"]) < losses["never"]


def test_two_models_each_import_the_module_beside_their_own_file(tmp_path):
    scores = []
    for shift in (0, 1):
        (folder := tmp_path / str(shift)).mkdir()
        (folder / "weights.py").write_text(f"SHIFT = {shift}\n")
        (folder / "model.py").write_text(
            "from scipy.special import expit\nfrom weights import SHIFT\n"
            "def predict(frame):\n    return expit(frame['age'] / 10 - 8 + SHIFT)\n"
        )
        (audit,) = audits(log(1), score=None, function=f"{folder}/model.py:predict", baseline=False)
        scores.append(audit.metrics["calibration_intercept"].value)
    assert scores[0] - scores[1] == pytest.approx(1, abs=1e-3)


def linear(frame):
    return expit((frame["age"] - 60) / 10 - 0.8 * (frame["lab"] - 5) - 2)


def blind_to_lab(frame):
    return linear(frame.assign(lab=5))


def overconfident_but_curved(frame):
    return expit(3 * interacting(None, (frame["age"] - 60) / 10, frame["lab"] - 5) + 8)


def curved(frame):
    return expit(interacting(None, (frame["age"] - 60) / 10, frame["lab"] - 5))


@pytest.mark.parametrize(
    ("model", "change", "said"),
    [
        (linear, None, "Plain logistic regression does as well"),
        (blind_to_lab, None, "Plain logistic regression is clearly better"),
        (lambda frame: linear(frame) / 2, None, "ranks as well, and gives truer risks"),
        (overconfident_but_curved, interacting, "gives truer risks, though it ranks less well"),
        (curved, interacting, None),
    ],
)
def test_the_verdict_names_a_baseline_that_matches_or_beats_the_model(model, change, said):
    frame = log(1, rows=2000, change=change, since="2020-01-01")
    verdict = audit_frame(frame, estimator=model, **settings(score=None, updates={"max_fits": 6})).state.verdict
    assert said in verdict if said else "Plain logistic" not in verdict
