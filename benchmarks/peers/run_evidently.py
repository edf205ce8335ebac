"""Evidently on Parquet logs. Prints, for each, the columns that alarmed in any month, and its data-set verdict."""

import json
import sys

import pandas as pd
from evidently import BinaryClassification, DataDefinition, Dataset, Report
from evidently.presets import ClassificationPreset, DataDriftPreset

job = json.loads(sys.argv[1])
columns = job["numeric"] + job["categorical"]
definition = DataDefinition(
    numerical_columns=job["numeric"],
    categorical_columns=job["categorical"],
    classification=[BinaryClassification(target="label", prediction_probas="score")] if job["speed"] else None,
)
for path in job["files"]:
    frame = pd.read_parquet(path)
    past, alarmed, drifted = frame["time"] < job["first_window"], set(), False
    reference = Dataset.from_pandas(frame[past], definition)
    for _, window in frame[~past].groupby(frame["time"].dt.to_period("M")):
        presets = [DataDriftPreset(columns), *([ClassificationPreset(0.2)] if job["speed"] else [])]
        for metric in Report(presets).run(Dataset.from_pandas(window, definition), reference).dict()["metrics"]:
            if (test := metric["config"])["type"].endswith(":ValueDrift"):
                is_p = "p_value" in test["method"]
                if metric["value"] < test["threshold"] if is_p else metric["value"] >= test["threshold"]:
                    alarmed.add(test["column"])
            elif test["type"].endswith(":DriftedColumnsCount"):
                drifted |= bool(metric["value"]["share"] >= test["drift_share"])
    print(json.dumps({"columns": sorted(alarmed), "data_set": drifted}))
