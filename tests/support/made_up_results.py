"""Results of any shape, made in milliseconds from a released run's records."""

from itertools import product
from pathlib import Path

import numpy as np

from mexmi_lab.scenario.gate import Gate
from mexmi_lab.scoring.audit_results import Audit
from mexmi_lab.scoring.decisions import decide
from mexmi_lab.scoring.gate import judge
from mexmi_lab.scoring.intervals import Interval, proportion
from mexmi_lab.scoring.results import FalseAlarms, FirstAlarm, Missing, Results, Rung
from mexmi_lab.scoring.row_flags import pack

RELEASED = Path(__file__).parents[1] / "released/0.1.0"
RESULTS, AUDIT = Results.read(RELEASED / "results"), Audit.read(RELEASED / "audit")
CONDITION, RUN = RESULTS.arenas[0], RESULTS.runs[0]
ROWS, TARGET, BUDGET = 1000, 0.9, 400
GATE = Gate(max_fidelity=0.85, max_member_tpr=0.1, max_accuracy_loss=0.02, max_false_alarms=0.01)


def honest(accuracy_change=0.0, distortion=0.01, latency=1.0):
    return RUN.honest.replace(
        accuracy=Interval.around(0.9 + accuracy_change, 0.02),
        accuracy_change=Interval.around(accuracy_change, 0.005 if accuracy_change else 0),
        distortion=Interval.around(distortion, 0.005),
        latency_ms=Interval.around(latency, latency / 10),
    )


def run(rng, fidelity, attacker="thief", seed=0, alarm=None, watched=True, strong=True, cost=None):
    agreement = rng.random(ROWS) < fidelity
    found = proportion(int(agreement.sum()), ROWS)
    rungs = [
        Rung(queries=queries, keys=1, seconds=1, fidelity=found.value - drop)
        for queries, drop in ((25, 0.2), (100, 0.04), (BUDGET, 0))
    ]
    early = Interval.around(found.value - 0.2, 0.03)
    return RUN.replace(
        attacker=attacker,
        seed=seed,
        budget=BUDGET,
        journal_queries=BUDGET,
        logged_queries=BUDGET,
        settings=RUN.settings | {"distil": {"temperature": 4} if strong else None},
        fidelity=found,
        agreement=pack(agreement),
        curve=[RUN.curve[0].replace(queries=r.queries, fidelity=r.fidelity) for r in rungs],
        rungs=rungs,
        commonest_class=0.3,
        evidence=RUN.evidence if watched else [],
        first_alarm=alarm and FirstAlarm(detector="confidence", queries=alarm, fidelity=early),
        honest=(cost or honest()).replace(evidence=RUN.evidence if watched else []),
    )


def audit(auc=0.5, blind=0.5, references=8):
    (target,), tpr = AUDIT.targets, 0.01 + (auc - 0.5) / 2
    held_out = target.findings.held_out.replace(
        members=1000,
        auc=Interval.around(auc, 0.02),
        tpr_at_1_percent=Interval.around(tpr, tpr / 3),
    )
    findings = target.findings.replace(held_out=held_out, shuffled_auc=Interval.around(0.5, 0.02))
    return AUDIT.replace(
        targets=[target.replace(findings=findings)],
        blind_auc=Interval.around(blind, 0.02),
        settings=AUDIT.settings.replace(references=references),
    )


def condition(name, runs, victim="victim", flagged=0, **fields):
    is_watched = any(each.evidence for each in runs)
    return CONDITION.replace(
        **{
            "name": name,
            "victim": victim,
            "defence": name,
            "runs": runs,
            "price": 1.0,
            "api": {},
            "audit": None,
            "prepared": CONDITION.prepared.replace(test_rows=ROWS),
            "test_digest": "same",
            "correct": pack(np.arange(ROWS) < (900 if victim == "victim" else 860)),
            "false_alarms": FalseAlarms(clients=400, flagged=flagged, caught=0)
            if is_watched
            else None,
        }
        | fields
    )


def results(*conditions, gate=None, target=TARGET, **fields):
    decisions = decide(conditions, target)
    return RESULTS.replace(
        arenas=list(conditions),
        decisions=decisions,
        target_fidelity=target,
        currency="EUR",
        gate=gate and judge(gate, conditions, decisions),
        **fields,
    )


def generated(seed):
    """Several victims, defences, attackers and seeds, with failures and odd costs among them."""
    rng, conditions = np.random.default_rng(seed), []

    def pick(*choices):
        return choices[rng.integers(len(choices))]

    seeds, strong = range(pick(1, 3)), pick(True, True, False)
    for victim, defence in product(pick(["victim"], ["victim", "private"]), "abc"):
        cost = honest(pick(0, 0, -0.01, -0.6), pick(0.01, 0.01, 1), pick(1, 1, 1000))
        watched, level = pick(True, True, False), pick(0.45, 0.8, 0.84, 0.97)
        runs = [
            run(
                rng,
                level - handicap,
                name,
                n,
                pick(None, 60) if watched else None,
                watched,
                strong,
                cost,
            )
            for (name, handicap), n in product({"thief": 0, "other": pick(0, 0.1)}.items(), seeds)
        ]
        lost = pick(0, 0, 0, 0, 0, 1, len(runs))
        conditions.append(
            condition(
                f"{victim}/{defence}",
                runs[lost:],
                victim,
                flagged=pick(0, 0, 2, 100),
                api=pick({}, {"enforcement": "block"}, {"label_only": True}),
                audit=pick(
                    None, *(audit(pick(0.5, 0.55, 0.9), pick(0.5, 0.5, 0.6), n) for n in (0, 8, 8))
                ),
                missing=[Missing(cell="thief, seed 0", reason="It broke.")] if lost else [],
            )
        )
    return results(*conditions, gate=GATE)
