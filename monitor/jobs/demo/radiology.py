"""Synthetic radiology reports, some of which recommend follow-up."""

import numpy as np
import pandas as pd

_FINDINGS = (
    "The lungs are clear.",
    "Heart size is normal.",
    "There is a small pulmonary nodule.",
    "A simple renal cyst is noted.",
    "Mild degenerative change of the spine.",
    "There is an indeterminate liver lesion.",
    "No pleural effusion or pneumothorax.",
    "An adrenal nodule is seen.",
)
_RECOMMENDS = ("Recommend follow-up CT in six months.", "Suggest MRI for further evaluation.", "Biopsy is recommended.")
_RECOMMENDS_BY_TEMPLATE = (
    "Surveillance per society guideline.",
    "Interval imaging is warranted.",
    "Tissue sampling advised.",
)
_DOES_NOT = (
    "No acute abnormality.",
    "Stable appearance.",
    "Clinical correlation recommended.",
    "No follow-up is needed.",
)
_DOES_NOT_BY_TEMPLATE = ("Benign per society guideline.", "No interval change.")
_FOLLOW_UP_RATE, _TEMPLATE_UPTAKE, _UNCLEAR = 0.12, 0.55, 0.08


def reports(rng: np.random.Generator, size: int, changed: bool) -> pd.DataFrame:
    follow_up = rng.random(size) < _FOLLOW_UP_RATE
    texts = []
    for needed in follow_up:
        # Some impressions do not say what the labels do, as with real reports.
        says_so = rng.random() > _UNCLEAR if needed else rng.random() < _UNCLEAR / 8
        templated = changed and rng.random() < _TEMPLATE_UPTAKE
        endings = ((_DOES_NOT, _DOES_NOT_BY_TEMPLATE), (_RECOMMENDS, _RECOMMENDS_BY_TEMPLATE))[says_so][templated]
        findings = [_FINDINGS[index] for index in rng.permutation(len(_FINDINGS))[:3]]
        texts.append(f"FINDINGS: {' '.join(findings)} IMPRESSION: {findings[0]} {endings[rng.integers(len(endings))]}")
    modality = rng.choice(["CT", "X-ray", "MR", "Ultrasound"], size, p=[0.35, 0.35, 0.15, 0.15])
    return pd.DataFrame({"modality": modality, "report": texts, "follow_up": follow_up.astype(int)})
