"""A made-up table with the cells that readers get wrong, as its owner holds it in pandas."""

import numpy as np
import pandas as pd
from sklearn.compose import make_column_transformer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

from shared.models.bundle import Bundle

REGIONS = {"NA": 2.0, "na": -2.0, "?": 1.0, "EU": -1.0, "None": 0.5}
"""Each is a real place, though some are spelt like a missing value or differ only in case."""
FEATURES = ["region", "branch", "amount", "age"]


def loans(rows=600, seed=0):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "region": rng.choice(list(REGIONS), rows).astype(object),
            "branch": rng.choice([10, 20, 35], rows),
            "amount": rng.normal(size=rows).round(3),
            "age": rng.integers(18, 90, rows),
        }
    )
    risk = frame.region.map(REGIONS) + 2 * frame.amount + 2 * (frame.branch == 20) - 0.7
    return frame.assign(label=np.where(risk + rng.normal(size=rows) / 2 > 0, "late", "paid"))


def encoded(model, unknown="ignore"):
    encoder = OneHotEncoder(handle_unknown=unknown, sparse_output=False)
    steps = make_column_transformer((encoder, ["region", "branch"]), remainder="passthrough")
    return make_pipeline(steps, model)


def served(folder, frame):
    """A bundle's probabilities for the rows, read as the server reads records."""
    bundle = Bundle(folder)
    spec = bundle.task.inputs.as_served(())
    return bundle.probabilities(spec.from_records(frame.to_dict("records")))
