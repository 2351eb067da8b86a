"""A quick attack, run in this process."""

from attacker_client.extraction.running import attack
from attacker_client.extraction.settings import AttackSettings
from shared.client.connection import Connection
from tests.support.scenarios import QUICK_ATTACK


def run(url, key, pool, folder, preset="mexmi", privileged=None, **changes):
    settings = AttackSettings.of(preset, {"budget": 300, "step": 50} | QUICK_ATTACK, **changes)
    with Connection(url, key) as connection:
        return attack([connection], pool, settings, folder, privileged)
