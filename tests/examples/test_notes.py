"""The notes example. PyTorch is imported inside the tests, so that the quick suite runs without it."""

import pickle

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

pytestmark = pytest.mark.slow


@pytest.fixture
def torch():
    return pytest.importorskip("torch", reason="install examples/requirements.txt")


@pytest.mark.parametrize("pooling", ["mean", "maximum", "local"])
def test_pooling_matches_numpy_and_ignores_padding(torch, pooling):
    from examples import swem

    lengths = [1, swem.WINDOW - 1, swem.WINDOW, swem.WINDOW + 1, 12]
    # Below zero, so that padding would win a maximum whether it were zeroed or left as it is.
    vectors = np.random.default_rng(0).normal(-3, 1, (len(lengths), 12, 4))
    expected = []
    for padded, length in zip(vectors, lengths, strict=True):
        note, padded[length:] = padded[:length], 100
        window = {"mean": length, "maximum": 1, "local": min(swem.WINDOW, length)}[pooling]
        expected.append(np.max([note[at : at + window].mean(0) for at in range(length - window + 1)], axis=0))
    np.testing.assert_allclose(swem.pool(torch.tensor(vectors), torch.tensor(lengths), pooling), expected)


def test_a_refit_answers_the_drift_in_synthetic_notes(torch, cli, capsys, monkeypatch, tmp_path):
    from examples import notes

    def driftrounds(*arguments):
        capsys.readouterr()  # What the example itself has printed.
        return cli(*arguments).out

    monkeypatch.setattr(notes, "driftrounds", driftrounds)
    frame = notes.synthetic(np.random.default_rng(0))
    audits = drifted, refitted = notes.run(frame, tmp_path, reference=2022, drift=2023)
    assert [(record["version"], record["recommendation"]["action"]) for record in audits] == [(1, "refit"), (2, "keep")]
    assert refitted["metrics"]["auroc"]["low"] > drifted["metrics"]["auroc"]["high"] + 0.1

    score, last = pickle.loads((tmp_path / "update/model.pickle").read_bytes()), frame[frame[notes.TIME] >= "2024"]
    theirs = roc_auc_score(last[notes.LABEL], score(last))
    assert refitted["metrics"]["auroc"]["value"] == pytest.approx(theirs, abs=1e-4)
    others = {row["other"] for row in notes.comparisons([drifted])}
    assert len(others) == 3 and "linear_baseline" in others
