"""A scenario: data, victims, defences, attackers and a release gate, read from strict TOML."""

import math
import operator
import re
from collections.abc import Sequence
from importlib.resources import as_file, files
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveInt, StringConstraints

from attacker_client.extraction.settings import AttackSettings
from mexmi_lab.scenario.audit_settings import AuditSettings
from mexmi_lab.scenario.gate import Accept, Gate
from mexmi_lab.scenario.setup import OWN_TRAIN_SPLIT, Data, PoolMix, Setup, Splits
from mexmi_lab.scenario.study import Study
from shared.client.connection import without_query
from shared.config import StrictModel, is_unset, parse
from shared.datasets import BUNDLED, is_named
from shared.errors import InputError
from shared.files import read_toml
from victim_service.ledger.accounts import Terms
from victim_service.policy import AnswerPolicy
from victim_service.settings import Detection

_BUILT_IN = files("mexmi_lab.scenario") / "built_in"
_DEFAULT_ATTACKERS: dict[str, dict[str, Any]] = {"random": {}, "mexmi": {}, "mexmi-plus": {}}
ONLY_VICTIM, ONLY_DEFENCE, ORDINARY_VICTIM = "victim", "current", "ordinary"

Name = Annotated[str, StringConstraints(pattern=r"^[A-Za-z0-9][A-Za-z0-9_.-]{0,59}$")]
Tables = dict[Name, dict[str, Any]]


class Defence(AnswerPolicy, Detection, Terms):
    """All that an API's owner can set."""

    protocol: Literal["v2", "modelarts"] = "v2"

    @property
    def policy(self) -> AnswerPolicy:
        return AnswerPolicy(**self._fields_of(AnswerPolicy))

    @property
    def detection(self) -> Detection:
        return Detection(**self._fields_of(Detection))

    @property
    def terms(self) -> Terms:
        return Terms(**self._fields_of(Terms))

    @property
    def answers_only(self) -> Defence:
        """For membership attacks, which need too few queries a person for any limit to matter."""
        return Defence(**dict(self.policy), protocol=self.protocol, detectors=())

    def describe(self) -> str:
        limits = [
            self.quota is not None and f"a quota of {self.quota:,}",
            self.rate_limit is not None and f"{self.rate_limit:g} queries a second",
            self.enforcement != "alert" and f"{self.enforcement} on an alarm",
            not self.detectors and "no detector",
        ]
        return "; ".join([super().describe(), *(limit for limit in limits if limit)])

    def _fields_of(self, part: type[StrictModel]) -> dict[str, Any]:
        return {name: getattr(self, name) for name in part.model_fields}


class Attacker(StrictModel):
    name: str
    settings: AttackSettings
    pool: PoolMix
    """The part of the prepared pool that this attacker holds."""
    keys: int


class Honest(StrictModel):
    """The simulated honest users of each defence."""

    clients: int = Field(4, ge=1, le=1000)
    queries: PositiveInt = 1000
    replayed: int | None = Field(None, ge=1, le=100_000, exclude_if=is_unset)
    """Further clients, who meet only the detectors. Left out: 400, or what a gate needs."""


class KeySupply(StrictModel):
    """How many API keys an attacker can get, and what each costs."""

    available: int = Field(100, ge=1, le=1000)
    price: NonNegativeFloat = 0


class _Variant(StrictModel):
    preset: str
    seeds: list[NonNegativeInt] = Field([0], min_length=1)
    budgets: list[PositiveInt] = []  # noqa: RUF012
    pool: PoolMix
    keys: int | None = Field(None, ge=1, le=1000)


class Scenario(StrictModel):
    format: Literal[1] = 1
    name: str
    seed: NonNegativeInt = 0
    data: Data
    splits: Splits = Splits()
    pool: PoolMix
    victim: dict[str, Any] = Field(default_factory=dict)
    victims: Tables = Field(default_factory=dict)
    api: dict[str, Any] = Field(default_factory=dict)
    defences: Tables = Field(default_factory=dict)
    attack: dict[str, Any] = Field(default_factory=dict)
    attackers: Tables = Field(default_factory=dict)
    """Each of these tables is laid over the one that they share: `victim`, `api` or `attack`."""
    keys: KeySupply = KeySupply()
    honest: Honest = Honest()
    audit: AuditSettings | None = None
    label_control: bool = True
    """Also give the attacker true labels in place of the API."""
    ml_leaks: bool = False
    """Also infer membership by querying the victim about the whole pool."""
    target_fidelity: float = Field(0.8, gt=0, le=1)
    currency: Annotated[str, StringConstraints(min_length=1, max_length=20)] | None = None
    gate: Gate | None = None
    accept: Accept = Accept()

    def setups(self) -> dict[str, Setup]:
        common = {name: getattr(self, name) for name in Setup.model_fields}
        victims = self.victims or {ONLY_VICTIM: {}}
        # A private victim is judged beside the ordinary one.
        if "epsilon" not in self.victim and all("epsilon" in own for own in victims.values()):
            victims = {ORDINARY_VICTIM: {}} | victims
        return {
            name: parse(
                Setup, common | {"victim": self._victim(own)}, self._subject("victim", name)
            )
            for name, own in victims.items()
        }

    def _victim(self, own: dict[str, Any]) -> dict[str, Any]:
        shared = self.victim
        if "epsilon" in own and ("bundle" in shared or "url" in shared):
            # The private stand-in for someone's own model is trained here, on the same rows.
            shared = {"network": "mlp" if self.data.kind == "table" else "head"} | {
                name: shared[name] for name in ("bundle",) if name in shared
            }
        elif "url" in shared | own and (self.defences or self.api.keys() - {"price"}):
            shared = shared | {"gateway": True}
        return shared | own

    @property
    def has_url(self) -> bool:
        return any(setup.victim.url for setup in self.setups().values())

    @property
    def asks_directly(self) -> bool:
        return any(setup.victim.is_asked_directly for setup in self.setups().values())

    @property
    def audit_settings(self) -> AuditSettings | None:
        """Unless it names its own, the audit has the attackers' encoders."""
        if self.audit is None or self.audit.encoders is not None:
            return self.audit
        return self.audit.replace(encoders=self.attack.get("encoders"))

    @property
    def accepted(self) -> Accept:
        """What the gate would refuse is not recommended either."""
        limits = self.gate.model_dump(exclude_none=True) if self.gate else {}
        gated = {n: min(v, limits[f"max_{n}"]) for n, v in self.accept if f"max_{n}" in limits}
        return self.accept.replace(**gated)

    @property
    def replayed_clients(self) -> int:
        """Enough that a detector with half the gate's rate of false alarms can show it."""
        limit = self.gate and self.gate.max_false_alarms
        needed = min(math.ceil(20 / limit), 5000) if limit else 0
        return self.honest.replayed or max(needed, 400)

    def all_defences(self) -> dict[str, Defence]:
        return {
            name: parse(Defence, self.api | own, self._subject("defence", name))
            for name, own in (self.defences or {ONLY_DEFENCE: {}}).items()
        }

    def runs(self, only: Sequence[str] = ()) -> list[Attacker]:
        """Each attacker with each of its budgets and seeds, seed by seed."""
        known = self.attackers or _DEFAULT_ATTACKERS
        if unknown := [name for name in only if name not in known]:
            raise InputError(
                f"There is no attacker '{unknown[0]}'; choose from {', '.join(known)}."
            )
        runs = [
            run for name in dict.fromkeys(only or known) for run in self._runs_of(name, known[name])
        ]
        return sorted(runs, key=lambda run: run.settings.seed)

    def check(self) -> None:
        """Find every mistake that need not wait for a victim's training."""
        defences = self.all_defences()
        if self.attack or self.attackers:
            self.runs()
        relies_on_alarms = any(d.enforcement != "alert" for d in defences.values()) or (
            self.gate
            and (self.gate.max_false_alarms, self.gate.max_queries_to_alarm) != (None, None)
        )
        if relies_on_alarms and not self.splits.calibration:
            raise InputError("Acting on alarms needs calibrated detectors; set splits.calibration.")
        if self.audit and self.audit.learner:
            self.audit.learner.check(self.data.kind)
        if self.gate:
            self.gate.check(list(defences), audited=self.audit is not None)

    def shareable(self) -> dict[str, Any]:
        settings = self.model_dump(mode="json", exclude_defaults=True)
        for victim in (settings.get("victim", {}), *settings.get("victims", {}).values()):
            if "url" in victim:
                victim["url"] = without_query(victim["url"])
        return settings

    def _runs_of(self, name: str, own: dict[str, Any]) -> list[Attacker]:
        subject, given = self._subject("attacker", name), self.attack | own
        if "seed" in given:
            raise InputError(f"{subject} takes a list named 'seeds', not 'seed'.")
        if "budget" in own:
            given["budgets"] = own.get("budgets", [])
        fields = {field: given[field] for field in _Variant.model_fields if field in given}
        variant = parse(_Variant, {"preset": name, "pool": self.pool} | fields, subject)
        shared, own = ({k: v for k, v in t.items() if k not in fields} for t in (self.attack, own))
        runs = []
        for budget in sorted(set(variant.budgets)) or [0]:
            label = f"{name}@{budget}" if len(set(variant.budgets)) > 1 else name
            for seed in dict.fromkeys(variant.seeds):
                changes = own | {"seed": seed} | ({"budget": budget} if budget else {})
                settings = AttackSettings.of(variant.preset, shared, subject, **changes)
                keys = variant.keys or self._keys_for(settings)
                if keys > 1 and self.keys.price:
                    settings = settings.replace(spare_keys=True)
                runs.append(Attacker(name=label, settings=settings, pool=variant.pool, keys=keys))
        if problem := self._problem_with(runs[-1]):
            raise InputError(f"{subject} cannot be used: {problem}.")
        return runs

    def _keys_for(self, settings: AttackSettings) -> int:
        """A portfolio takes all that can be had. The paper's attackers use one."""
        has_many = settings.distil and not self.asks_directly
        return min(self.keys.available, settings.budget) if has_many else 1

    def _problem_with(self, run: Attacker) -> str | None:
        settings = run.settings
        settings.check(self.data.kind)
        if not any(run.pool.counts) or any(
            map(operator.gt, run.pool.counts, self.pool.counts, strict=True)
        ):
            return "its pool must hold some rows, and no more of any kind than [pool]"
        no_scores = all(defence.label_only for defence in self.all_defences().values())
        if settings.post_filter and no_scores and self.attackers:
            return "post_filter reads scores, which this API does not give"
        if settings.ideal and not run.pool.members:
            return "ideal selects among members, and its pool has none"
        if settings.scorer.needs_donor and self.data.foreign in (None, *BUNDLED):
            return "a transferred shadow needs data.foreign to name a labelled data set"
        if run.keys > self.keys.available and "available" in self.keys.model_fields_set:
            return f"it takes {run.keys} keys, and keys.available is {self.keys.available}"
        if run.keys > 1 and self.asks_directly:
            return "a victim's url is reached with one key"
        return None

    def _subject(self, kind: str, name: str) -> str:
        named = "" if name in (ONLY_VICTIM, ONLY_DEFENCE) else f" '{name}'"
        return f"The {kind}{named} of scenario '{self.name}'"


def built_in_names() -> list[str]:
    return sorted(file.name.removesuffix(".toml") for file in _BUILT_IN.iterdir())


def read_scenario(name_or_path: str | Path) -> dict[str, Any]:
    """The file's tables, with its paths read from the file's own folder."""
    if name_or_path in built_in_names():
        with as_file(_BUILT_IN / f"{name_or_path}.toml") as built_in:
            return {"name": name_or_path} | read_toml(built_in)
    if not (path := Path(name_or_path)).is_file():
        raise InputError(
            f"'{name_or_path}' is neither a file nor a built-in scenario "
            f"({', '.join(built_in_names())})."
        )
    content = {"name": path.stem} | read_toml(path)
    victims = content.get("victims")
    for table in (
        content.get("data"),
        content.get("victim"),
        *(victims.values() if isinstance(victims, dict) else ()),
    ):
        for field in ("source", "foreign", "trained_on", "bundle"):
            if isinstance(table, dict) and isinstance(value := table.get(field), str):
                is_word = field != "bundle" and (is_named(value) or value == OWN_TRAIN_SPLIT)
                found = path.parent / Path(value).expanduser()
                # A bare name that is not beside the file is looked for under --data.
                if not is_word and (
                    field == "bundle" or found.exists() or re.search(r"[./]", value)
                ):
                    table[field] = str(found.resolve())
    _resolve_encoders(content, path.parent)
    return content


def _resolve_encoders(table: dict[str, Any], beside: Path) -> None:
    """An encoder is a folder beside the file if there is one, and otherwise a name on the hub."""

    def resolved(name: Any) -> Any:
        folder = beside / Path(str(name)).expanduser()
        return str(folder.resolve()) if folder.is_dir() else name

    for field, value in table.items():
        if isinstance(value, dict):
            _resolve_encoders(value, beside)
        elif field == "encoders" and isinstance(value, list):
            table[field] = [resolved(name) for name in value]
        elif field == "encoder":
            table[field] = resolved(value)


def load_scenario(name_or_path: str | Path) -> Scenario | Study:
    content, subject = read_scenario(name_or_path), f"The scenario {name_or_path}"
    if "study" in content:
        return parse(Study, content, subject)
    (scenario := parse(Scenario, content, subject)).check()
    return scenario
