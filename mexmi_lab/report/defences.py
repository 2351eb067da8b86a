"""Each defence in a sentence, and the recommendation with the commands that switch it on."""

import json
import shlex
from typing import Any

from mexmi_lab.preparation.folders import OTHER_VICTIMS, VICTIM
from mexmi_lab.report.cards import price_of
from mexmi_lab.report.figures import exact, inline, listed, shown
from mexmi_lab.report.summary import traced
from mexmi_lab.scoring.decisions import baseline_of
from mexmi_lab.scoring.effects import Cost, Effect, Recommendation
from mexmi_lab.scoring.results import Condition, Results


def sentences(results: Results) -> list[str]:
    found = []
    for condition in results.arenas:
        if not (baseline := baseline_of(condition, results.arenas)):
            continue
        if effect := Effect.of(results, condition.name, baseline.name):
            found.append(describe(effect, results))
        else:
            which = "it" if condition.missing else f"'{baseline.name}'"
            found.append(f"'{condition.name}' cannot be judged, because {which} is incomplete.")
    return found


def describe(effect: Effect, results: Results) -> str:
    opening = f"'{effect.row.arena}', beside '{effect.before.arena}':"
    proof = []
    if (seeds := effect.row.traced_seeds) is not None:
        how = f"traced {traced(effect.condition, effect.row)}" if seeds else "not traced"
        proof.append(f"The best copy was {how}.")
    return " ".join([opening, _theft(effect, results), *proof, _leak(effect), _honest_cost(effect)])


def _theft(effect: Effect, results: Results) -> str:
    row, change = effect.row, effect.fidelity
    verb = "falls to" if change.high < 0 else "rises to" if change.low > 0 else "is"
    unclear = "" if verb != "is" else "no clear change, "
    price = f"none reached {exact(results.target_fidelity)}"
    if row.reached:
        paid = price_of(effect.condition, row, results.currency)
        price = f"one of {exact(results.target_fidelity)} costs {paid}"
    return (
        f"the best copy's fidelity {verb} {shown(row.fidelity.value)} "
        f"({unclear}{shown(change.low, '+.1%')} to {shown(change.high, '+.1%')}), and {price}."
    )


def _leak(effect: Effect) -> str:
    row, before = effect.row, effect.before
    if not (effect.member_auc and row.member_auc and before.member_auc):
        return "Its effect on the leak was not soundly measured."
    figures = f"AUC {before.member_auc.value:.2f} to {row.member_auc.value:.2f}"
    if row.member_tpr and before.member_tpr:
        figures += (
            f", members found {shown(before.member_tpr.value)} to {shown(row.member_tpr.value)}"
        )
    verb = {-1: "falls", 0: "shows no clear change", 1: "rises"}[effect.leak_direction]
    return f"The leak {verb}: {figures}."


def _honest_cost(effect: Effect) -> str:
    row, api = effect.row, effect.condition.api or {}
    if effect.accuracy is None:
        return "Its cost to honest users was not measured."
    paid = [_paid(effect, cost) for cost in effect.costs if cost != "false alarms"]
    if api.get("quota") is not None:
        paid.append(f"are refused after {api['quota']:,} queries")
    if api.get("rate_limit"):
        paid.append(f"are held to {api['rate_limit']:g} queries a second")
    measured = "accuracy, scores or latency" if row.latency_ms else "accuracy"
    sentence = f"Honest users {listed(paid)}"
    if not paid:
        sentence = f"Honest users see no clear loss in {measured}"
        if effect.accuracy.low < 0:
            sentence += f" (accuracy {inline(effect.accuracy, '+.1%')})"
    if row.false_alarms and effect.condition.is_watched:
        sentence += f"; {inline(row.false_alarms)} of them are flagged"
        if (enforced := effect.enforced_false_alarms) and enforced.value:
            action = "blocked" if api["enforcement"] == "block" else "given labels only"
            sentence += f", and up to {shown(enforced.value)} of one kind are {action}"
    return f"{sentence}."


def _paid(effect: Effect, cost: Cost) -> str:
    row = effect.row
    if cost == "accuracy" and effect.accuracy:
        left = f", to {shown(row.honest_accuracy.value)}" if row.honest_accuracy else ""
        return f"lose {shown(-effect.accuracy.value).rstrip('%')} points of accuracy{left}"
    if cost == "scores" and row.distortion:
        if (effect.condition.api or {}).get("label_only"):
            return "get no scores"
        return f"have {shown(row.distortion.value / 2, '.0%')} of the probability moved or left out"
    if cost == "latency" and row.latency_ms and effect.before.latency_ms:
        before = effect.before.latency_ms.value
        return f"wait {row.latency_ms.value:,.0f} ms for an answer in place of {before:,.1f}"
    return "are flagged too often"


def recommendation(results: Results) -> list[str]:
    first, target = results.arenas[0], exact(results.target_fidelity)
    if not results.arenas[1:]:
        return ["No defence was tried, so none is recommended."]
    if first.missing:
        return [f"Nothing can be recommended, because '{first.name}' is incomplete."]
    found, lines = Recommendation.of(results), []
    if chosen := found.chosen:
        gains = []
        if chosen.fidelity.high < 0:
            ends = (shown(each.fidelity.value) for each in (chosen.before, chosen.row))
            gains.append("lowers the best copy from {} to {}".format(*ends))
        if chosen.leak_direction < 0:
            gains.append("reduces the leak")
        if chosen.makes_traceable:
            gains.append(f"lets you trace the best copy {traced(chosen.condition, chosen.row)}")
        lines.append(f"Use '{chosen.row.arena}': it {listed(gains)}. {_honest_cost(chosen)}")
    elif found.compared:
        limit = " at an honest cost that the scenario accepts" if found.too_costly else ""
        lines.append(f"None of the defences compared clearly helps{limit}.")
    if found.compared and all(e.row.reached and e.before.reached for e in found.compared):
        lines.append(f"None of them prevents copying: under each, a copy reached {target}.")
    elif chosen and chosen.row.reached:
        lines.append(f"It does not prevent copying: a copy still reached {target}.")
    elif chosen and chosen.before.reached:
        lines.append(f"No copy reached {target} under it, but one may with a larger budget.")
    for effect in found.too_costly:
        costs = listed([_paid(effect, cost) for cost in effect.excesses(results.accept)])
        lines.append(f"'{effect.row.arena}' does more, but honest users {costs}.")
    if left_out := [f"'{each.name}'" for each in results.arenas if each.missing]:
        lines.append(f"Left out as incomplete: {listed(left_out)}.")
    return lines


def commands(results: Results) -> list[str]:
    """For the recommended defence, to be run in the results' folder."""
    chosen = None if results.arenas[0].missing else Recommendation.of(results).chosen
    return commands_for(chosen.condition, results.arenas[0]) if chosen else []


def commands_for(condition: Condition, first: Condition) -> list[str]:
    if (api := condition.api) is None or condition.prepared.setup.victim.is_asked_directly:
        return []
    is_first = condition.victim == first.victim
    serve = [
        "mexmi",
        "serve",
        VICTIM if is_first else f"{OTHER_VICTIMS}/{condition.victim}/{VICTIM}",
    ]
    serve += _options(api, "top_k", "decimals", "enforcement")
    serve += ["--label-only"] if api.get("label_only") else []
    for step in api.get("perturb", ()):
        serve += ["--perturb", _choice(step)]
    for detector in api.get("detectors", ()) if api.get("detectors") != [] else [{"kind": "none"}]:
        serve += ["--detector", _choice(detector)]
    lines = [shlex.join(serve)]
    if terms := _options(api, "quota", "rate_limit"):
        lines.append(shlex.join(["mexmi", "keys", "set", "NAME", *terms]))
    return lines


def _options(api: dict[str, Any], *fields: str) -> list[str]:
    pairs = ((f"--{field.replace('_', '-')}", str(api[field])) for field in fields if field in api)
    return [word for pair in pairs for word in pair]


def _choice(settings: dict[str, Any]) -> str:
    # TOML's strings, numbers and arrays are written as JSON's are.
    fields = ", ".join(f"{name} = {json.dumps(value)}" for name, value in settings.items())
    return str(settings["kind"]) if len(settings) == 1 else f"{{{fields}}}"
