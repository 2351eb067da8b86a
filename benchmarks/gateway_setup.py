"""A stock MLServer with a scikit-learn model, and a victim prepared from its URL."""

import subprocess
from contextlib import contextmanager

import numpy as np
from sklearn.datasets import make_classification

import mexmi_lab
from benchmarks import load, peer_servers
from shared.protocols import tensors
from tests.support.processes import API_KEY

COLUMNS = 20
# Run in MLServer's own environment, which alone loads the model.
TRAIN = """
import joblib, numpy, sklearn.linear_model
rows = numpy.loadtxt("rows.csv", delimiter=",", skiprows=1)
model = sklearn.linear_model.LogisticRegression().fit(rows[:, :-1], rows[:, -1].astype(int))
joblib.dump(model, "m.joblib")
"""


@contextmanager
def upstream(folder):
    """Yield its URL, the prepared victim, and requests of one distinct row each."""
    folder.mkdir()
    x, y = make_classification(40_000, COLUMNS, n_redundant=10, random_state=0)
    header = ",".join([*(f"x{n}" for n in range(COLUMNS)), "label"])
    np.savetxt(folder / "rows.csv", np.c_[x, y][:5000], "%.5g", ",", header=header, comments="")
    subprocess.run(
        [peer_servers.programs_of("mlserver") / "python", "-c", TRAIN], cwd=folder, check=True
    )
    model = {"implementation": "mlserver_sklearn.SKLearnModel", "parameters": {"uri": "./m.joblib"}}
    with peer_servers.mlserver(folder, model) as url:
        scenario = mexmi_lab.init(folder / "rows.csv", folder / "s.toml", url=url)
        mexmi_lab.prepare(scenario, folder / "prepared")
        headers = {"x-auth-token": API_KEY, "content-type": "application/json"}
        asking = {"outputs": [{"name": "predict_proba"}]}
        bodies = (
            tensors.encode(asking, "inputs", {"x": row[None]})[0] for row in x[5000:].round(4)
        )
        requests = [load.raw_request("/v2/models/victim/infer", body, headers) for body in bodies]
        yield url, folder / "prepared/victim", requests
