"""The portfolio beside its members, over HTTP, on victims that were trained from nothing.

Public encoders help least here. Results are cached under --out.
"""

import json
import sys
import tempfile
from pathlib import Path
from statistics import fmean

sys.path.insert(0, str(Path(__file__).parents[1]))  # Opacus installs a `benchmarks` of its own.

from attacker_client.extraction.running import Caches, attack
from attacker_client.extraction.settings import AttackSettings
from benchmarks.runs import Lab, conclude, spread
from mexmi_lab.preparation.truth import Truth
from mexmi_lab.processes.deployment import LocalDeployment
from mexmi_lab.scenario.schema import Defence
from shared.client.connection import Connection
from shared.datasets.pool import Pool
from shared.files import content_key
from shared.learning.encoder_cache import EncoderCache
from shared.models.bundle import Bundle

SCENARIOS = ("cifar10", "modelarts", "fashion-mnist", "ag-news")
ATTACKERS = {
    "portfolio": {},
    "network": {"learners": ["network"], "strategy": "random", "initial": 10**6},
    "quick": {"learners": ["encoders", "kernels"]},
}
CIFAR10_REQUIRED = 80
SMALL_POOL, SMALL_TEST = {"members": 750, "non_members": 750, "foreign": 3000}, 1900


def fidelity(prepared, encoders, settings):
    pool, truth = Pool.read(prepared / "pool"), Truth.read(prepared / "truth")
    with (
        tempfile.TemporaryDirectory(dir=prepared) as name,
        LocalDeployment.open(prepared / "victim", Defence(detectors=()), Path(name)) as deployment,
    ):
        key, folder = deployment.new_key()[1], Path(name, "attack")
        with deployment.served() as url, Connection(url, key) as connection:
            attack([connection], pool, settings, folder, caches=Caches(Path(name), encoders))
        for each in settings.encoders_for(pool.task.inputs.kind):
            EncoderCache(encoders).remembering(each, pool.task.inputs, truth.test_inputs)
        says = Bundle(folder / "copy").probabilities(truth.test_inputs).argmax(axis=1)
    return float((says == truth.test_says).mean())


def options(parser):
    parser.add_argument("--scenarios", nargs="+", choices=SCENARIOS, default=SCENARIOS)
    parser.add_argument("--attackers", nargs="+", choices=list(ATTACKERS), default=list(ATTACKERS))
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--budget", type=int, default=2000)
    parser.add_argument("--labels-only", action="store_true")
    parser.add_argument("--small", action="store_true", help="fewer rows to encode and test")


def prepared_for(lab, name):
    if not lab.options.small:
        return lab.prepared(name)
    splits = lab.scenario(name).splits.replace(test=SMALL_TEST)
    return lab.prepared(name, pool=SMALL_POOL, splits=splits)


def main():
    lab, verdicts = Lab(__doc__, options), []
    chosen = {"budget": lab.options.budget, "labels_only": lab.options.labels_only}
    for name in lab.options.scenarios:
        prepared, found = prepared_for(lab, name), {}
        for attacker in lab.options.attackers:
            values = []
            for seed in lab.options.seeds:
                settings = AttackSettings.of("mexmi-plus", chosen, seed=seed, **ATTACKERS[attacker])
                if not (file := prepared / f"{content_key(settings)}.json").exists():
                    file.write_text(json.dumps(fidelity(prepared, lab.out / "encoders", settings)))
                values.append(json.loads(file.read_text()))
            found[attacker] = 100 * fmean(values)
            print(f"{name:<16}{attacker:<12}{spread(values)}", flush=True)
        if (ours := found.pop("portfolio", None)) is None:
            continue
        if found:
            lead = ours - max(found.values())
            verdicts.append((f"{name}: over its best member", f"{lead:+.1f} points", lead >= -1))
        is_required = chosen == {"budget": 2000, "labels_only": False} and not lab.options.small
        if name == "cifar10" and is_required:
            verdicts.append(("cifar10 (80 required)", f"{ours:.1f}", ours >= CIFAR10_REQUIRED))
    conclude(verdicts)


if __name__ == "__main__":
    main()
