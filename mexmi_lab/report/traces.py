"""A trace in plain words."""

from pathlib import Path

from mexmi_lab.report import write_page
from mexmi_lab.report.figures import Table, listed
from mexmi_lab.tracing.results import Trace

TRACE_FILE = "trace.html"
_KEYS_SHOWN = 50
_NAMES_SHOWN = 20


def chance(log10: float) -> str:
    if log10 > -1:
        return "no better than chance"
    return f"under 1 in {10 ** int(-log10):,}" if log10 > -10 else f"under 1 in 10^{int(-log10)}"


def headline(trace: Trace) -> str:
    if trace.named_keys:
        names = listed([repr(name) for name in trace.named_keys])
        return f"The suspect learned from the answers given to {names}."
    if trace.group:
        return f"The suspect learned from answers given to a group of {len(trace.group):,} keys."
    return "No key is named. That does not show that the suspect is innocent."


def findings(trace: Trace) -> list[str]:
    lines = [
        f"{key.name!r}: on {key.tested:,} of its queries, the suspect leans the way of the secret "
        f"pattern in that key's answers. The chance that any of {trace.among:,} innocent keys "
        f"would look so guilty is {chance(key.log10_chance)}."
        for key in trace.keys
        if key.finding == "named"
    ]
    if trace.group:
        names = [repr(name) for name in trace.group[:_NAMES_SHOWN]]
        if more := len(trace.group[_NAMES_SHOWN:]):
            names.append(f"{more:,} more, listed in trace.json,")
        lines.append(
            f"Together, {listed(names)} show the pattern. The "
            f"chance of that for any group of innocent keys is {chance(trace.group_log10_chance)}. "
            "It shows that some of them were used; an innocent key can be among them."
        )
    if few := sum(key.finding == "too few queries" for key in trace.keys):
        lines.append(f"{few:,} of {trace.among:,} keys have too few marked queries to tell.")
    if cut := sum(key.tested < key.marked and key.finding == "not named" for key in trace.keys):
        lines.append(f"The budget ran out before {cut:,} keys were tested in full; raise --budget.")
    if not trace.gave_scores:
        lines.append("The suspect gives only labels, which show far less than scores would.")
    if trace.unanswered:
        lines.append(f"It gave no usable answer to {trace.unanswered:,} of the queries.")
    return lines


def write_trace(trace: Trace, folder: Path) -> None:
    rows = [
        [key.name, key.finding, f"{key.marked:,}", f"{key.tested:,}", chance(key.log10_chance)]
        for key in trace.keys[:_KEYS_SHOWN]
    ]
    trace.write(folder)
    write_page(
        "trace",
        folder / TRACE_FILE,
        title="tracing a copy",
        trace=trace,
        headline=headline(trace),
        findings=findings(trace),
        table=Table(["Key", "Finding", "Marked queries", "Tested", "Chance if innocent"], rows),
    )
