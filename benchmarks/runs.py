"""What the benchmarks share: scenarios on real data, cached runs, and verdicts."""

import argparse
import sys
from pathlib import Path
from statistics import fmean, stdev

import torch

from mexmi_lab import api
from mexmi_lab.preparation.folders import prepare_cached
from mexmi_lab.scenario.schema import Scenario, read_scenario

FASHION = "/usr/share/datasets/fashion-mnist"  # Debian's dataset-fashion-mnist
_SETUP = ("data", "splits", "pool", "victim")
OWN_SETUPS = {
    "banking77": {
        "data": {"kind": "text", "source": "banking77", "foreign": "sst2"},
        "splits": {"victim": 3000, "calibration": 2000},
        "pool": {"members": 750, "non_members": 750, "foreign": 3000},
        "victim": {"network": {"kind": "tf-idf", "c": 20}},
    },
    "banking77-head": {
        "data": {"kind": "text", "source": "banking77"},
        "splits": {"victim": 3000, "test": 1000, "calibration": 500},
        "pool": {"non_members": 2500},
        "victim": {"network": {"kind": "head", "encoder": "intfloat/e5-small-v2"}},
    },
    "caltech-head": {
        "data": {"source": "caltech101", "mirror": True},
        "splits": {"victim": 2000, "test": 500, "calibration": 500},
        "pool": {"non_members": 2000},
        "victim": {"network": {"kind": "head", "encoder": "timm/resnet18.a1_in1k"}},
    },
    "flowers": {
        "data": {"source": "flowers", "foreign": "caltech101", "mirror": True},
        "splits": {"victim": 1000, "calibration": 800},
        "pool": {"members": 150, "non_members": 150, "foreign": 600},
        "victim": {"network": {"kind": "head", "encoder": "timm/resnet18.a1_in1k"}},
    },
}


class Lab:
    """Evaluations under one folder. They share its cache, so a benchmark resumes."""

    def __init__(self, description, extend=lambda parser: None):
        parser = argparse.ArgumentParser(description=description)
        parser.add_argument("--data", type=Path, help="folder that holds the named data sets")
        parser.add_argument("--out", type=Path, default=Path("benchmark-runs"))
        parser.add_argument("--fashion", default=FASHION, help="Fashion-MNIST's IDX files")
        parser.add_argument("--threads", type=int, default=torch.get_num_threads())
        parser.add_argument("--jobs", type=int, help="processes for an evaluation's cells")
        extend(parser)
        self.options = parser.parse_args()
        self.out = self.options.out.resolve()
        torch.set_num_threads(self.options.threads)

    def scenario(self, name, **tables):
        if name == "fashion-mnist":
            setup = {
                "data": {"source": self.options.fashion, "foreign": "mnist-5k", "mirror": True},
                "splits": {"victim": 15_000, "calibration": 5000},
                "pool": {"members": 1250, "non_members": 1250, "foreign": 5000},
                "victim": {"recipe": {"epochs": 8, "batch_size": 128}},
            }
        elif name in OWN_SETUPS:
            setup = OWN_SETUPS[name]
        else:
            setup = {key: table for key, table in read_scenario(name).items() if key in _SETUP}
        return Scenario(name=name, **setup | tables)

    def prepared(self, name, **tables):
        (setup,) = self.scenario(name, **tables).setups().values()
        return prepare_cached(setup, self.out, self.options.data)

    def evaluate(self, label, scenario):
        folder = self.out / label
        folder.mkdir(parents=True, exist_ok=True)
        for shared in ("cache", "cells"):
            (self.out / shared).mkdir(exist_ok=True)
            if not (folder / shared).exists():
                (folder / shared).symlink_to(self.out / shared)
        results = api.evaluate(scenario, folder, data=self.options.data, jobs=self.options.jobs)
        assert not results.exit_code, [condition.missing for condition in results.arenas]
        return results


def spread(values, scale=100, digits=1):
    values = [scale * value for value in values]
    deviation = f" ± {stdev(values):.{digits}f}" if len(values) > 1 else " (one seed)"
    return f"{fmean(values):.{digits}f}{deviation}"


def conclude(verdicts):
    """Print `(name, figure, met)` triples, and exit with 1 if any was missed."""
    print()
    for name, figure, met in verdicts:
        print(f"{name:<66}{figure:>26}  {'met' if met else 'MISSED'}")
    sys.exit(int(not all(met for *_, met in verdicts)))
