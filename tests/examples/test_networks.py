"""The PyTorch examples. These need examples/requirements.txt, so torch is imported only once a test runs."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

pytestmark = pytest.mark.slow


@pytest.fixture
def torch():
    return pytest.importorskip("torch", reason="install examples/requirements.txt")


def test_a_network_is_trained_meets_a_drift_and_is_refitted(torch, cli, tmp_path):
    subprocess.run([sys.executable, "-m", "examples.cycle", tmp_path], check=True, cwd=Path(__file__).parents[2])
    drifted, mended = (json.loads((tmp_path / f"audit_{year}.json").read_text())["audits"][-1] for year in (2023, 2024))
    assert ("performance", "auroc") in {
        (f["kind"], f["subject"]) for f in drifted["findings"] if f["status"] == "alert"
    }
    assert (drifted["recommendation"]["action"], drifted["recommendation"]["candidate"]) == ("refit", "refit_recent")
    assert (tmp_path / "update_synthetic" / "model.onnx").exists()
    assert (mended["version"], mended["recommendation"]["action"]) == (2, "keep")
    assert mended["metrics"]["auroc"]["low"] > drifted["metrics"]["auroc"]["high"] + 0.2
    assert mended["comparisons"][-1]["candidate"] == "linear_baseline"
    assert (
        cli("report", tmp_path / "driftrounds.toml", "--model", "synthetic", "--out", tmp_path / "r.html").status == 0
    )

    # The same AUROC, from sequences built by pandas and scored outside the product.
    import onnxruntime

    rows = pd.read_parquet(tmp_path / "synthetic.parquet").query("time.dt.year == 2024")
    chart = pd.read_parquet(tmp_path / "measurements.parquet").merge(rows[["stay", "admitted_at"]])
    chart["hour"] = (chart["time"] - chart["admitted_at"]) // pd.Timedelta(hours=1)
    wide = chart.pivot(index=["stay", "hour"], columns="variable", values="value")
    wide = wide.reindex(pd.MultiIndex.from_product([rows["stay"], range(1, 25)]))
    steps = {"sequence": wide.groupby(level=0).ffill().fillna(0), "mask": wide.notna()}
    feed = {name: step.to_numpy(np.float32).reshape(len(rows), 24, -1) for name, step in steps.items()}
    session = onnxruntime.InferenceSession(tmp_path / "update_synthetic" / "model.onnx")
    (risk,) = session.run(None, feed | {"numeric": rows[["age", "hours"]].to_numpy(np.float32)})
    assert mended["metrics"]["auroc"]["value"] == pytest.approx(roc_auc_score(rows["label"], risk), abs=1e-5)


@pytest.mark.parametrize("hourly", [False, True])
@pytest.mark.parametrize("name", ["SAnD", "Recurrent", "VRNN"])
def test_no_step_sees_a_later_one_and_padding_changes_nothing(torch, name, hourly):
    from examples import networks

    torch.manual_seed(0)
    values, mask, static = torch.randn(8, 10, 3), (torch.rand(8, 10, 3) < 0.6).float(), torch.randn(8, 2)
    encoder = getattr(networks, name)
    network = networks.Network(encoder, (values, mask, static), torch.tensor([0.3]), hourly=hourly).eval()

    changed = torch.cat([values[:, :6], values[:, 6:] + 1], 1)
    before, after = (network.encoder(inputs, mask, torch.ones(8, 10, 1))[0] for inputs in (values, changed))
    assert torch.equal(before[:, :6], after[:, :6])
    assert not torch.allclose(before[:, 6], after[:, 6], atol=1e-3)

    padded = [torch.cat([torch.zeros(8, 5, 3), array], 1) for array in (values, mask)]
    torch.testing.assert_close(network(*padded, static), network(values, mask, static))
    assert network(0 * values, 0 * mask, static * torch.nan).isfinite().all()
