"""How often calibrated PRADA flags honest clients, on a prepared scenario's held-out traffic."""

import argparse
from pathlib import Path

from mexmi_lab.membership_metrics import proportion
from mexmi_lab.truth import Truth
from shared.bundle import Bundle
from shared.randomness import stream
from victim_service.detectors import Prada


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("prepared", type=Path, help="a folder that `mexmi prepare` wrote")
    parser.add_argument("--clients", type=int, default=400)
    parser.add_argument("--queries", type=int, default=2000)
    options = parser.parse_args()
    victim, honest = (
        Bundle(options.prepared / "victim"),
        Truth.read(options.prepared / "truth").honest_inputs,
    )
    features, scores = victim.task.inputs.features(honest), victim.probabilities(honest)
    settings, flagged = Prada().calibrated(victim.folder), 0
    for client in range(options.clients):
        rng = stream(0, "honest client", client)
        rows = rng.permutation(len(honest))[: options.queries]
        for position in rng.permutation(len(rows) - 1)[: len(rows) // 20] + 1:
            rows[position] = rows[rng.integers(position)]
        flagged += bool(settings.start().observe(features[rows], scores[rows]))
    rate = proportion(flagged, options.clients)
    print(f"Delta {settings.delta:.3f}, calibrated for {settings.false_alarm_rate:.2%} of clients")
    print(f"Flagged {flagged} of {options.clients} clients of {len(rows):,} queries, 5% repeats")
    print(f"False alarms: {rate.value:.2%} (95% interval {rate.low:.2%} to {rate.high:.2%})")


if __name__ == "__main__":
    main()
