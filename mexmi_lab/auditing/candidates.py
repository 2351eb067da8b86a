"""Choosing whom an audit asks about."""

from dataclasses import dataclass

import numpy as np

from attacker_client.audit.audit_set import AuditSet
from mexmi_lab.preparation.truth import Truth
from mexmi_lab.scenario.audit_settings import AuditSettings
from mexmi_lab.scoring.membership_metrics import Flags
from shared.errors import InputError
from shared.randomness import stream

MIN_A_SIDE = 10
MAX_POPULATION = 2000
MAX_NOISE = 1000


@dataclass(frozen=True)
class Candidates:
    audit_set: AuditSet
    is_member: Flags


def draw(truth: Truth, settings: AuditSettings) -> Candidates:
    task, rng = truth.record.task, stream(settings.seed, "candidates")
    if settings.views > task.inputs.views:
        raise InputError(
            f"An audit of {task.inputs.kind} inputs has at most {task.inputs.views} views."
        )
    # Test rows come last, so they serve only where nothing else is left.
    inputs = np.concatenate([truth.honest_inputs, truth.spare_inputs, truth.test_inputs])
    labels = np.concatenate([truth.honest_labels, truth.spare_labels, truth.test_labels])
    side = min(
        len(truth.victim_labels), len(labels) * 10 // 11, (settings.candidates or 10**9) // 2
    )
    if settings.budget:
        side = min(side, int(settings.budget / (2 * settings.views + 0.2)))
    if side < MIN_A_SIDE:
        raise InputError(
            f"An audit needs {MIN_A_SIDE} members and as many non-members, and the data, "
            f"candidates and budget allow {side}. For your own model, set data.trained_on."
        )
    members = np.sort(rng.permutation(len(truth.victim_labels))[:side])
    population = slice(side, side + min(side // 10, MAX_POPULATION))
    # The order depends on no seed, so audits of the same rows share their reference models.
    order = stream(0, "candidate order").permutation(2 * side)
    audit_set = AuditSet(
        task,
        np.concatenate(
            [
                np.concatenate([truth.victim_inputs[members], inputs[:side]])[order],
                inputs[population],
            ]
        ),
        np.concatenate(
            [
                np.concatenate([truth.victim_labels[members], labels[:side]])[order],
                labels[population],
            ]
        ),
        candidates=2 * side,
        views=settings.views,
        noise_rows=min(side // 10, MAX_NOISE),
    )
    return Candidates(audit_set, order < side)
