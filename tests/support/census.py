"""A made-up table whose columns are tied to each other, as real ones are."""

import numpy as np
import pandas as pd

import mexmi_lab

JOBS = np.array(["clerk", "nurse", "pilot", "miner", "judge"])


def census(rows=6000, seed=0):
    rng = np.random.default_rng(seed)
    job, age = rng.integers(5, size=rows), rng.integers(18, 70, rows)
    pay = (20 + 15 * job + age / 2 + rng.normal(0, 4, rows)).round()
    frame = pd.DataFrame(
        {
            "job": JOBS[job],
            "grade": job + rng.integers(2, size=rows),
            "age": age,
            "service": age - 18 - rng.integers(4, size=rows),
            "pay": pay,
            "married": np.where(rng.random(rows) < age / 70, "yes", "no"),
        }
    )
    is_high = pay + 20 * (frame.married == "yes") + rng.normal(0, 10, rows) > 85
    return frame.assign(label=np.where(is_high, "high", "low"))


def prepare_census(folder):
    census().to_csv(folder / "rows.csv", index=False)
    scenario = mexmi_lab.load_scenario(mexmi_lab.init(folder / "rows.csv", folder / "s.toml"))
    mexmi_lab.prepare(scenario.replace(victim={"network": "logistic-regression"}), folder)
    return folder / "victim"


def made_up(frame, seed=0):
    rng = np.random.default_rng(seed)
    return frame.apply(lambda column: rng.permutation(column.to_numpy()))


def send(server, frame, key):
    records = {"data": {"req_data": frame.to_dict("records")}}
    return server.client.post("/v1/infers/victim", json=records, headers={"x-auth-token": key})
