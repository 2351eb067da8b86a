"""The test across keys as a server would run it: with its honest keys beside the attacker's."""

from collections.abc import Sequence

from mexmi_lab.scoring.results import FalseAlarms, HonestReplay, RunResult
from victim_service.detectors.pooled import suspects

SERVER_KEYS = 400
"""The honest keys that a server is taken to have. More replayed clients make several servers."""


def beside_honest_keys(
    runs: Sequence[RunResult], replay: HonestReplay
) -> tuple[list[RunResult], FalseAlarms]:
    """The runs with their group alarms decided, and the false alarms during the worst of them."""
    honest, flagged = list(enumerate(replay.key_odds)), replay.is_flagged
    servers = [honest[at : at + SERVER_KEYS] for at in range(0, len(honest), SERVER_KEYS)] or [[]]
    judged, most_caught = [], 0
    for run in runs:
        attacking = {-number: odds for number, odds in enumerate(run.key_odds, 1)}
        named = [suspects(dict(server) | attacking) for server in servers]
        judged.append(run.replace(flagged_as_group=any(key < 0 for key in named[0])))
        caught = sum(key >= 0 and not flagged[key] for keys in named for key in keys)
        most_caught = max(most_caught, caught)
    return judged, FalseAlarms(
        clients=len(flagged),
        flagged=sum(flagged),
        caught=most_caught,
        specialised=len(replay.specialised),
        specialised_flagged=sum(replay.specialised),
    )
