"""Choosing whom an audit asks about."""

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np

from attacker_client.audit.audit_set import AuditSet
from mexmi_lab.preparation.truth import Truth
from mexmi_lab.scenario.audit_settings import AuditSettings
from mexmi_lab.scoring.membership_metrics import Flags
from shared.datasets.pool import Pool
from shared.errors import InputError
from shared.modalities import Inputs
from shared.modalities.task import Task
from shared.protocols.answers import Indices
from shared.randomness import stream

MIN_A_SIDE = 10
MAX_NOISE = 1000


@dataclass(frozen=True)
class Candidates:
    audit_set: AuditSet
    is_member: Flags
    background: AuditSet
    """The victim's training rows that are not candidates."""
    rows: Indices
    """Each candidate's position among the victim's, honest, spare and test rows."""


def unseen_rows(truth: Truth) -> tuple[Inputs, Indices]:
    """Test rows come last, so they serve only where nothing else is left."""
    return (
        np.concatenate([truth.honest_inputs, truth.spare_inputs, truth.test_inputs]),
        np.concatenate([truth.honest_labels, truth.spare_labels, truth.test_labels]),
    )


def draw(
    truth: Truth,
    settings: AuditSettings,
    answered: Collection[str] | None = None,
    preferred: Collection[str] = (),
) -> Candidates:
    """As many members as non-members: only `answered` ids if given, and `preferred` ones first."""
    task, trained = truth.record.task, len(truth.victim_labels)
    if (views := settings.views_of(task.inputs.kind)) > task.inputs.views:
        raise InputError(
            f"An audit of {task.inputs.kind} inputs has at most {task.inputs.views} views."
        )
    inputs, labels = unseen_rows(truth)
    members = stream(settings.seed, "candidates").permutation(trained)
    members = _eligible(task, truth.victim_inputs, members, answered, preferred)
    others = _eligible(task, inputs, np.arange(len(labels)), answered, preferred)
    side = min(len(members), len(others), (settings.candidates or 10**9) // 2)
    if settings.budget:
        side = min(side, int(settings.budget / (2 * views + 0.1)))
    if side < MIN_A_SIDE:
        cause = "For your own model, set data.trained_on."
        if answered is not None:
            cause = "The saved answers are about other rows."
        raise InputError(
            f"An audit needs {MIN_A_SIDE} members and as many non-members, and the data, "
            f"candidates and budget allow {side}. {cause}"
        )
    members, others = np.sort(members[:side]), np.sort(others[:side])
    # The order depends on no seed, so audits of the same rows share their reference models.
    order = stream(0, "candidate order").permutation(2 * side)
    audit_set = AuditSet(
        task,
        np.concatenate([truth.victim_inputs[members], inputs[others]])[order],
        np.concatenate([truth.victim_labels[members], labels[others]])[order],
        views,
        min(side // 10, MAX_NOISE),
    )
    rest = np.setdiff1d(np.arange(trained), members)
    background = AuditSet(task, truth.victim_inputs[rest], truth.victim_labels[rest])
    return Candidates(audit_set, order < side, background, np.r_[members, trained + others][order])


def matched(candidates: Candidates, pool_ids: Collection[str]) -> Flags:
    """Candidates among whom being in the attacker's pool says nothing of being a member."""
    audit_set, is_member = candidates.audit_set, candidates.is_member
    in_pool, kept = _are_among(audit_set.task, audit_set.inputs, pool_ids), np.zeros_like(is_member)
    for stratum in (in_pool, ~in_pool):
        sides = [np.flatnonzero(stratum & side) for side in (is_member, ~is_member)]
        for rows in sides:
            kept[rows[: min(map(len, sides))]] = True
    if kept.sum() < 2 * MIN_A_SIDE:
        raise InputError(
            "The copy's pool holds nearly all of the members or of the non-members, and few of "
            "the others, so an audit would measure the pool and not the copy."
        )
    return kept


def _eligible(
    task: Task,
    inputs: Inputs,
    rows: Indices,
    answered: Collection[str] | None,
    preferred: Collection[str],
) -> Indices:
    if answered is not None:
        rows = rows[_are_among(task, inputs, answered)[rows]]
    if preferred:
        rows = rows[np.argsort(~_are_among(task, inputs, preferred)[rows], kind="stable")]
    return rows


def _are_among(task: Task, inputs: Inputs, ids: Collection[str]) -> Flags:
    own = Pool.of(task, inputs).ids(np.arange(len(inputs)))
    return np.array([each in ids for each in own], bool)
