"""A scenario: the data, the victim, its API and the attackers, read from strict TOML."""

import operator
import re
from collections.abc import Sequence
from importlib.resources import as_file, files
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Field, NonNegativeInt, PositiveInt, StringConstraints, model_validator

from attacker_client.settings import AttackSettings
from shared.config import StrictModel, parse
from shared.datasets import BUNDLED
from shared.errors import InputError
from shared.files import read_toml
from shared.modalities import InputKind
from shared.networks import Network
from shared.recipes import FastRecipe, Recipe
from victim_service.policy import AnswerPolicy

_BUILT_IN = files("mexmi_lab") / "scenarios"
_DEFAULT_ATTACKERS: dict[str, dict[str, Any]] = {"random": {}, "mexmi": {}}

# An attacker's name becomes a folder's name.
AttackerName = Annotated[str, StringConstraints(pattern=r"^[A-Za-z0-9][A-Za-z0-9_.-]{0,59}$")]


class Data(StrictModel):
    source: str
    kind: InputKind = "image"
    foreign: str | None = None
    mirror: bool = False
    group_by: re.Pattern[str] | None = None
    """Rows whose file names give the same match stay in one split."""

    @model_validator(mode="after")
    def _check_kind(self) -> Self:
        if self.kind != "image" and (
            self.mirror or self.group_by or {self.source, self.foreign} & {*BUNDLED}
        ):
            raise ValueError(f"mirror, group_by and {' and '.join(BUNDLED)} are for images only")
        return self


class Splits(StrictModel):
    """Row counts. Rows left over are honest users' traffic."""

    victim: int = Field(ge=2)
    test: PositiveInt | None = None
    """Left out, it is the data set's own test split."""
    calibration: NonNegativeInt = 0


class PoolMix(StrictModel):
    members: NonNegativeInt
    non_members: NonNegativeInt
    foreign: NonNegativeInt = 0

    @property
    def counts(self) -> tuple[int, int, int]:
        return self.members, self.non_members, self.foreign


class Victim(StrictModel):
    network: Network | None = None
    recipe: Recipe = FastRecipe()


class Setup(StrictModel):
    """The part of a scenario that decides what `prepare` writes."""

    seed: NonNegativeInt = 0
    data: Data
    splits: Splits
    pool: PoolMix
    victim: Victim = Victim()

    @model_validator(mode="after")
    def _check_counts(self) -> Self:
        if self.pool.members > self.splits.victim:
            raise ValueError("pool.members cannot exceed splits.victim")
        if self.pool.foreign and not self.data.foreign:
            raise ValueError("pool.foreign needs data.foreign to name a data set")
        if not any(self.pool.counts):
            raise ValueError("the pool is empty")
        if self.victim.network:
            self.victim.network.check(self.data.kind)
        return self


class Api(AnswerPolicy):
    protocol: Literal["v2", "modelarts"] = "v2"

    @property
    def policy(self) -> AnswerPolicy:
        return AnswerPolicy(**self.model_dump(exclude={"protocol"}))


class Attacker(StrictModel):
    name: str
    settings: AttackSettings
    pool: PoolMix
    """The part of the prepared pool that this attacker holds."""

    @property
    def folder_name(self) -> str:
        return f"{self.name}-seed{self.settings.seed}"


class _Variant(StrictModel):
    preset: str
    seeds: list[NonNegativeInt] = Field(min_length=1)
    pool: PoolMix


class Scenario(Setup):
    format: Literal[1] = 1
    name: str
    ml_leaks: bool = False
    """Also infer membership by querying the victim about the whole pool."""
    api: Api = Api()
    attack: dict[str, Any] = Field(default_factory=dict)
    """Settings that all attackers share."""
    attackers: dict[AttackerName, dict[str, Any]] = Field(default_factory=dict)

    @property
    def setup(self) -> Setup:
        return Setup(**{name: getattr(self, name) for name in Setup.model_fields})

    def runs(self) -> list[Attacker]:
        """Each attacker with each of its seeds, seed by seed."""
        runs = []
        for name, own in (self.attackers or _DEFAULT_ATTACKERS).items():
            subject = f"The attacker '{name}' of scenario '{self.name}'"
            shared, own = dict(self.attack), dict(own)
            if "seed" in shared | own:
                raise InputError(f"{subject} takes a list named 'seeds', not 'seed'.")
            fields = {
                "preset": own.pop("preset", name),
                "seeds": own.pop("seeds", shared.pop("seeds", [0])),
                "pool": own.pop("pool", self.pool),
            }
            variant = parse(_Variant, fields, subject)
            for seed in dict.fromkeys(variant.seeds):
                settings = AttackSettings.of(variant.preset, shared, subject, **own, seed=seed)
                runs.append(Attacker(name=name, settings=settings, pool=variant.pool))
            if problem := self._problem_with(runs[-1]):
                raise InputError(f"{subject} cannot be used: {problem}.")
        return sorted(runs, key=lambda run: run.settings.seed)

    def only(self, names: Sequence[str]) -> "Scenario":
        """The scenario with just these attackers, or whole if there are none."""
        known = self.attackers or _DEFAULT_ATTACKERS
        for name in names:
            if name not in known:
                raise InputError(f"There is no attacker '{name}'; choose from {', '.join(known)}.")
        return self.replace(attackers={name: known[name] for name in names}) if names else self

    def _problem_with(self, run: Attacker) -> str | None:
        settings = run.settings
        settings.check(self.data.kind)
        if not any(run.pool.counts) or any(map(operator.gt, run.pool.counts, self.pool.counts)):
            return "its pool must hold some rows, and no more of any kind than [pool]"
        if settings.post_filter and self.api.label_only:
            return "post_filter reads scores, which this API does not give"
        if settings.ideal and not run.pool.members:
            return "ideal selects among members, and its pool has none"
        if settings.scorer.needs_donor and self.data.foreign in (None, *BUNDLED):
            return "a transferred shadow needs data.foreign to name a labelled data set"
        return None


def built_in_names() -> list[str]:
    return sorted(file.name.removesuffix(".toml") for file in _BUILT_IN.iterdir())


def load_scenario(name_or_path: str) -> Scenario:
    if name_or_path in built_in_names():
        with as_file(_BUILT_IN / f"{name_or_path}.toml") as path:
            return _read(path)
    if not Path(name_or_path).is_file():
        raise InputError(
            f"'{name_or_path}' is neither a file nor a built-in scenario "
            f"({', '.join(built_in_names())})."
        )
    return _read(Path(name_or_path))


def _read(path: Path) -> Scenario:
    scenario = parse(Scenario, {"name": path.stem} | read_toml(path), f"The scenario {path}")
    if scenario.attack or scenario.attackers:
        scenario.runs()  # A mistake in an attacker should not wait for the victim's training.
    return scenario
