"""A score every hour for death within 24 hours, with 4% events. Some stays are lost to follow-up by transfer."""

import numpy as np
import pandas as pd
from scipy.special import expit

from examples import icu

HOUR = pd.Timedelta(hours=1)


def build(rng, folder, twin, drifted):
    stays, changed = icu.stays(rng, 8000, drifted)
    hours, died = rng.integers(12, 72, len(stays)), rng.random(len(stays)) < 0.07
    ends = stays["time"] + hours * HOUR
    transferred = ~died & (rng.random(len(stays)) < 0.05)
    stays = stays.assign(died_at=ends.where(died), transferred_at=ends.where(transferred))
    # The scoring job goes on for two hours after a death, as real ones do.
    stay = np.repeat(stays.index, hours + 3 * died)
    hour = pd.Series(stay).groupby(stay).cumcount().to_numpy()
    dying = died[stay] & (hours[stay] - hour <= 24)
    signal = np.where(changed[stay], 0.4, 1.6) * dying
    instability = signal + 0.8 * rng.normal(size=len(stays))[stay] + 0.6 * rng.normal(size=len(stay))
    frame = stays.loc[stay].reset_index(drop=True)
    frame = frame.assign(
        time=frame["time"] + hour * HOUR,
        heart_rate=(85 + 12 * instability + rng.normal(0, 8, len(stay))).round(),
        risk=expit(1.6 * instability - 4.45),
    )
    settings = {"stay": "stay", "event_time": "died_at", "horizon": "24h", "follow_up_end": "transferred_at"}
    settings |= {"score": "risk", "threshold": 0.2, "numeric": ["heart_rate"], "subgroups": ["sex"]}
    return {twin: {"source": icu.save(frame, folder, twin), **settings}}


if __name__ == "__main__":
    icu.main(build, __doc__)
