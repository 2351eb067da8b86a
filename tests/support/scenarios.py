"""A scenario small enough to run many times."""

QUICK_ATTACK = {"network": {"kind": "small", "width": 8}, "recipe": {"epochs": 1, "min_steps": 20}}
QUICK_ATTACK_TOML = """
network = { kind = "small", width = 8 }
recipe = { epochs = 1, min_steps = 20 }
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

[attack]
budget = 250
step = 100
{QUICK_ATTACK_TOML}
"""
