"""Asking a suspect about the keys' marked queries, within a budget, and judging its answers."""

import datetime
import math
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path

import numpy as np

from mexmi_lab.tracing import evidence
from mexmi_lab.tracing.marked_log import Marked, MarkedLog
from mexmi_lab.tracing.results import Finding, KeyTrace, SuspectsAnswer, Trace
from mexmi_lab.tracing.suspects import Suspect
from shared.errors import InputError
from shared.modalities import Inputs
from shared.progress import track
from shared.protocols.answers import Floats
from victim_service.ledger.accounts import Accounts
from victim_service.ledger.database import Database
from victim_service.marks import MarkSecrets, periods_of, secrets_file

BUDGET = 20_000
FALSE_ACCUSATION_RATE = 1e-6
ENOUGH_SCORES, ENOUGH_TIES = 100, 100
"""With fewer than these tested, even a guilty key often goes unnamed."""
_FIRST_ROWS = 4


class NothingMarked(InputError):
    pass


@dataclass
class _Case:
    marked: Marked
    answers: list[Floats] = field(default_factory=list)

    @property
    def tested(self) -> int:
        return sum(map(len, self.answers))

    @property
    def wealth(self) -> evidence.Wealth:
        answers = np.concatenate([self.marked.clean[:0], *self.answers])
        return evidence.wealth_of(self.marked.take(slice(self.tested)), answers)


@dataclass(frozen=True)
class Tracer:
    log: MarkedLog
    names: dict[int, str]
    rate: float = FALSE_ACCUSATION_RATE
    among: int = 0
    """Allow for at least so many keys."""

    def trace(self, suspect: Suspect, description: str, budget: int = BUDGET) -> Trace:
        cases = self._cases(self.log.key_ids())
        first = max((c.marked for c in cases.values()), key=len)
        tried = suspect(first.inputs[: min(_FIRST_ROWS, budget)])
        if not (gave_scores := not np.isin(tried, (0, 1)).all()):
            cases = {key: _Case(case.marked.contested()) for key, case in cases.items()}
        left = budget - len(tried)
        with track(
            "Asking the suspect", min(left, sum(len(c.marked) for c in cases.values()))
        ) as advance:
            while left and (plan := _next_round(cases, left)):
                parts = [cases[key].marked.take(rows) for key, rows in plan.items()]
                scores = suspect(np.concatenate([part.inputs for part in parts]))
                ends = np.cumsum([len(part) for part in parts])
                for key, part, own in zip(plan, parts, np.split(scores, ends[:-1]), strict=True):
                    cases[key].answers.append(np.take_along_axis(own, part.classes, axis=1))
                left -= len(scores)
                advance(len(scores))
        return self._judged(cases, description, gave_scores, budget - left, len(self.log.key_ids()))

    def sample(self) -> Inputs:
        """Some logged inputs, from which a model's file is matched to a table's columns."""
        logs = filter(None, map(self.log.of, self.log.key_ids()))
        found = [marked.inputs[:500] for marked in islice(logs, 20)]
        return np.concatenate(found or [self.log.task.inputs.extremes()])

    def check(self, earlier: Trace) -> Trace:
        """Judge again the answers that a trace recorded, against this log and these secrets."""
        accused = {key.id: key.answers for key in earlier.keys if key.answers}
        if not accused:
            raise InputError("That trace accuses nobody, so there is nothing to check.")
        cases = self._cases(list(accused))
        for key, case in cases.items():
            scores = {answer.query: answer.scores for answer in accused[key]}
            case.marked = case.marked.take(np.isin(case.marked.numbers, list(scores)))
            case.answers = [np.array([scores[n]], np.float32) for n in case.marked.numbers.tolist()]
        among = max(earlier.among, len(self.log.key_ids()))
        return self._judged(cases, f"{earlier.suspect}, as recorded", earlier.gave_scores, 0, among)

    def _cases(self, key_ids: list[int]) -> dict[int, _Case]:
        found = {key: _Case(marked) for key in key_ids if (marked := self.log.of(key)) is not None}
        if not any(len(case.marked) for case in found.values()):
            raise NothingMarked(
                "The log holds no marked answer with its input; serve with --perturb mark."
            )
        return found

    def _judged(
        self, cases: dict[int, _Case], suspect: str, gave_scores: bool, asked: int, keys: int
    ) -> Trace:
        wealths, among = {key: case.wealth for key, case in cases.items()}, max(keys, self.among)
        accused = evidence.accuse(wealths, among, self.rate)
        findings: dict[int, Finding] = dict.fromkeys(accused.group, "in the group")
        findings |= dict.fromkeys(accused.keys, "named")
        ranked = sorted(cases, key=lambda key: -evidence.log_evidence(wealths[key]))
        return Trace(
            date=datetime.date.today(),
            suspect=suspect,
            false_accusation_rate=self.rate,
            commitments=self.log.commitments,
            among=among,
            named_keys=[self.names[key] for key in ranked if key in accused.keys],
            group=[self.names[key] for key in accused.group],
            group_log10_chance=accused.group_log_chance / math.log(10),
            gave_scores=gave_scores,
            asked=asked,
            unanswered=sum(int((~a.any(axis=1)).sum()) for c in cases.values() for a in c.answers),
            keys=[
                KeyTrace(
                    id=key,
                    name=self.names[key],
                    finding=findings.get(key) or _unaccused(cases[key].marked, gave_scores),
                    marked=len(cases[key].marked),
                    tested=cases[key].tested,
                    log10_chance=evidence.log_chance(wealths[key], among) / math.log(10),
                    answers=_recorded(cases[key]) if key in findings else [],
                )
                for key in ranked
            ],
        )


def _next_round(cases: dict[int, _Case], left: int) -> dict[int, slice]:
    """Each round spends half of what is left, and doubles the queries of the most suspect keys."""
    waiting = {key: case for key, case in cases.items() if case.tested < len(case.marked)}
    if sum(len(case.marked) - case.tested for case in waiting.values()) <= left:
        return {key: slice(case.tested, None) for key, case in waiting.items()}
    plan, room = {}, max(left // 2, 1)
    least = (
        max(room // len(waiting), _FIRST_ROWS)
        if not any(c.tested for c in cases.values())
        else _FIRST_ROWS
    )
    for key in sorted(waiting, key=lambda key: -evidence.log_evidence(waiting[key].wealth)):
        case = waiting[key]
        if count := min(max(case.tested, least), len(case.marked) - case.tested, room):
            plan[key], room = slice(case.tested, case.tested + count), room - count
    return plan


def _unaccused(marked: Marked, gave_scores: bool) -> Finding:
    scored = np.count_nonzero(marked.signs.any(axis=1)) if gave_scores else 0
    is_enough = scored >= ENOUGH_SCORES or np.count_nonzero(marked.coins) >= ENOUGH_TIES
    return "not named" if is_enough else "too few queries"


def _recorded(case: _Case) -> list[SuspectsAnswer]:
    pairs = zip(case.marked.numbers.tolist(), np.concatenate(case.answers).tolist(), strict=False)
    return [SuspectsAnswer(query=number, scores=scores) for number, scores in pairs]


def tracer_for(
    database: Database, secrets: Path | None, rate: float = FALSE_ACCUSATION_RATE, among: int = 0
) -> Tracer:
    if not any(period.commitment for period in periods_of(database)):
        raise InputError(f"No answer in {database.name} was marked; serve with --perturb mark.")
    log = MarkedLog(database, MarkSecrets.load(secrets_file(database, secrets)))
    return Tracer(log, {key.id: key.name for key in Accounts(database).all()}, rate, among)
