"""A scenario small enough to run many times."""

import shutil

QUICK_ATTACK = {
    "network": {"kind": "small", "width": 8},
    "recipe": {"epochs": 1, "min_steps": 20},
    "encoders": [],
}
QUICK_ATTACK_TOML = """
network = { kind = "small", width = 8 }
recipe = { epochs = 1, min_steps = 20 }
encoders = []
"""

TINY = f"""
[data]
source = "mnist-5k"
foreign = "letters-and-photos"

[splits]
victim = 1000
test = 300
calibration = 400

[pool]
members = 200
non_members = 200
foreign = 200

[victim]
network = {{ kind = "small", width = 8 }}
recipe = {{ epochs = 15 }}

[honest]
clients = 2
queries = 200
replayed = 50

[attack]
budget = 250
step = 100
{QUICK_ATTACK_TOML}
"""


def timeless(found):
    """Results without what differs from run to run."""
    if hasattr(found, "model_dump"):
        return timeless(found.model_dump())
    if isinstance(found, dict):
        return {
            k: timeless(v) for k, v in found.items() if k not in ("seconds", "latency_ms", "date")
        }
    return [timeless(each) for each in found] if isinstance(found, list) else found


def with_models_of(prepared, out):
    """Spare a test the training of the tiny victim."""
    shutil.copytree(prepared / "cache/models", out / "cache/models", dirs_exist_ok=True)
    return out
