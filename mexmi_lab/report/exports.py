"""The verdicts and the gate for other programs: JUnit XML, SARIF, and Markdown for a review."""

import re
from typing import Any
from urllib.parse import quote
from xml.etree import ElementTree

import orjson

from mexmi_lab.report import defences, notes, summary
from mexmi_lab.report.cards import cards
from mexmi_lab.report.figures import Table
from mexmi_lab.scoring.results import Results

_LEVELS = {"high": "error", "medium": "warning", "unknown": "note"}


def junit(results: Results) -> bytes:
    """A test for each of the gate's checks. An inconclusive one is a failure."""
    checks = results.gate or []
    counts = {"tests": len(checks), "failures": sum(not c.passed for c in checks), "errors": 0}
    totals = {name: str(value) for name, value in counts.items()}
    suites = ElementTree.Element("testsuites", totals)
    suite = ElementTree.SubElement(suites, "testsuite", totals, name=_printable(results.scenario))
    for check in checks:
        case = ElementTree.SubElement(suite, "testcase", classname=check.arena, name=check.name)
        if not check.passed:
            message = _printable(check.finding)
            ElementTree.SubElement(case, "failure", type=check.outcome, message=message)
    return bytes(ElementTree.tostring(suites, "utf-8", xml_declaration=True))


def sarif(results: Results) -> bytes:
    rules: dict[str, dict[str, Any]] = {}
    found = []

    def add(rule: str, level: str, text: str, arena: str) -> None:
        place = {"artifactLocation": {"uri": quote(f"{results.scenario}.toml")}}
        found.append(
            {
                "ruleId": rule,
                "level": level,
                # SARIF reads braces as placeholders and brackets as links.
                "message": {
                    "text": re.sub(r"[][\\]", r"\\\g<0>", re.sub(r"[{}]", r"\g<0>\g<0>", text))
                },
                "locations": [{"physicalLocation": place | {"region": {"startLine": 1}}}],
                "partialFingerprints": {"condition/v1": f"{rule}/{arena}"},
            }
        )

    for card in cards(results):
        rules[card.topic] = {
            "fullDescription": {"text": card.rule},
            "properties": {"tags": ["security", *card.identifiers]},
        }
        if level := _LEVELS.get(card.severity):
            add(card.topic, level, f"{card.headline} {card.detail}", results.arenas[0].name)
    for check in results.gate or ():
        rules[check.name] = {}
        if not check.passed:
            text = f"{check.arena}, {check.outcome}: {check.finding}."
            add(check.name, "error", text, check.arena)
    driver = {
        "name": "MExMI Lab",
        "version": results.version,
        "rules": [{"id": name} | rule for name, rule in rules.items()],
    }
    log = {"version": "2.1.0", "runs": [{"tool": {"driver": driver}, "results": found}]}
    return orjson.dumps(log, option=orjson.OPT_INDENT_2)


def markdown(results: Results) -> str:
    blocks = [f"## MExMI Lab: {_escaped(results.scenario)}", _escaped(notes.gate(results))]
    blocks.append(
        "\n".join(
            f"- **{card.topic.title()}: {card.severity} risk.** {_escaped(card.headline)}"
            for card in cards(results)
        )
    )
    blocks += [_escaped(" ".join(defences.recommendation(results))), _grid(summary.gate(results))]
    return "\n\n".join(filter(None, blocks)) + "\n"


def _grid(table: Table) -> str:
    lines = [[*map(_escaped, row)] for row in (table.headings, *table.rows)]
    lines.insert(1, ["---"] * len(table.headings))
    return "\n".join(f"| {' | '.join(line)} |" for line in lines) if table.rows else ""


def _escaped(text: str) -> str:
    main, _, aside = text.partition("\n")
    plain = _printable(f"{main} ({aside})" if aside else main)
    return re.sub(r"[][\\`*_<>|#&~$!@]", r"\\\g<0>", plain)


def _printable(text: str) -> str:
    return "".join(c if c.isprintable() else " " for c in text)
