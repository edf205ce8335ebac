"""NannyML on Parquet logs. Prints, for each, the columns that alarmed in any monthly window."""

import json
import sys

import nannyml
import pandas as pd

job = json.loads(sys.argv[1])
columns = job["numeric"] + job["categorical"]
for path in job["files"]:
    wanted = ["time", "score", "label", *columns]
    frame = pd.read_parquet(path, columns=wanted, read_dictionary=job["categorical"] if job["speed"] else None)
    frame["flag"] = (frame["score"] >= 0.2).astype(int)
    past = frame["time"] < job["first_window"]
    reference, later = frame[past], frame[~past].reset_index(drop=True)
    # Chunks of one size spare it sorting and grouping the times, and are its fastest.
    chunks = {"chunk_size": job["speed"]} if job["speed"] else {"timestamp_column_name": "time", "chunk_period": "M"}
    methods = {"continuous_methods": ["kolmogorov_smirnov"], "categorical_methods": ["chi2"]} if job["speed"] else {}
    calculator = nannyml.UnivariateDriftCalculator(
        columns, treat_as_categorical=job["categorical"], **chunks, **methods
    )
    drift = calculator.fit(reference).calculate(later).filter(period="analysis").to_df()
    if job["speed"]:
        nannyml.PerformanceCalculator(
            metrics=["roc_auc", "f1", "precision", "recall", "specificity"],
            y_true="label",
            y_pred="flag",
            y_pred_proba="score",
            problem_type="classification_binary",
            **chunks,
        ).fit(reference).calculate(later)
    alarms = drift.xs("alert", axis=1, level=-1).fillna(False).astype(bool)
    print(json.dumps({"columns": sorted({name[0] for name in alarms if alarms[name].any()})}))
