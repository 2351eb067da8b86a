"""The report's charts, each as a `data:` URL of an SVG image."""

import base64
import io
from statistics import fmean

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from mexmi_lab.report.wording import membership_sources
from mexmi_lab.results import Results
from victim_service.detectors import Evidence

HONEST = "honest client"

# Okabe and Ito's colours, which stay distinct under colour blindness.
_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9")


def pages(results: Results) -> list[Results]:
    """The results a few attackers at a time, since more lines than colours cannot be read."""
    names = list(results.by_attacker())
    groups = [names[start : start + len(_COLOURS)] for start in range(0, len(names), len(_COLOURS))]
    return [results.replace(runs=[r for r in results.runs if r.attacker in g]) for g in groups]


def fidelity(results: Results) -> str:
    axes, styles = _axes("Queries paid for", "Fidelity"), _styles(results)
    for name, runs in results.by_attacker().items():
        by_queries: dict[int, list[float]] = {}
        for point in (point for run in runs for point in run.curve):
            by_queries.setdefault(point.queries, []).append(point.fidelity)
        queries = sorted(by_queries)
        low, mean, high = ([f(by_queries[q]) for q in queries] for f in (min, fmean, max))
        colour, dashes = styles[name]
        axes.plot(
            queries, mean, color=colour, linestyle=dashes, marker="o", markersize=3, label=name
        )
        axes.fill_between(queries, low, high, color=colour, alpha=0.12, linewidth=0)
        final = fmean(run.fidelity.value for run in runs)
        if abs(final - mean[-1]) > 1e-9:
            axes.plot(queries[-1], final, "*", color=colour, markersize=12)
    axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    return _image(axes)


def roc(results: Results, contrast: str) -> str:
    axes, styles = _axes("Non-members wrongly accused", "Members found"), _styles(results)
    for name, measured in membership_sources(results).items():
        if found := getattr(measured[0], contrast):
            colour, dashes = styles[name]
            axes.plot(*zip(*found.roc, strict=True), color=colour, linestyle=dashes, label=name)
    axes.plot([1e-3, 1], [1e-3, 1], color="#999", linestyle=":", label="guessing")
    axes.set(xscale="log", yscale="log", xlim=(1e-3, 1), ylim=(1e-3, 1))
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter(lambda value, _: f"{100 * value:g}%")
    return _image(axes)


def detector_trace(results: Results) -> str:
    axes, styles = _axes("Queries", "Normality of distances (W)"), _styles(results)
    evidence = tested_streams(results)
    for name, found in evidence.items():
        colour, dashes = styles[name]
        axes.plot(*zip(*found.trace, strict=True), color=colour, linestyle=dashes, label=name)
    threshold = next(iter(evidence.values())).threshold
    axes.axhline(threshold, color="#b00020", linewidth=1, label=f"alarm below {threshold:.3f}")
    return _image(axes)


def distance_histograms(results: Results) -> str:
    axes, styles = _axes("Distance to the nearest earlier query", "Density"), _styles(results)
    for name, found in tested_streams(results).items():
        counts, edges = np.array(found.histogram_counts), np.array(found.histogram_edges)
        colour, dashes = styles[name]
        density = counts / max(counts.sum(), 1) / np.diff(edges)
        axes.stairs(density, edges, color=colour, linestyle=dashes, linewidth=1.4, label=name)
    axes.set_yticks([])
    return _image(axes)


def tested_streams(results: Results) -> dict[str, Evidence]:
    """Each attacker's first seed, and the honest client, where a detector ran a test."""
    streams = {name: runs[0].evidence for name, runs in results.by_attacker().items()}
    streams[HONEST] = results.honest_evidence
    return {name: found[0] for name, found in streams.items() if found and found[0].trace}


def _styles(results: Results) -> dict[str, tuple[str, str]]:
    """Attackers get a colour each. The yardsticks are grey."""
    yardsticks = dict.fromkeys([HONEST, *membership_sources(results)], ("#444", "--"))
    return yardsticks | {n: (c, "-") for n, c in zip(results.by_attacker(), _COLOURS, strict=False)}


def _axes(x_label: str, y_label: str) -> Axes:
    axes = Figure(figsize=(5.6, 3.8), layout="constrained").subplots()
    axes.set(xlabel=x_label, ylabel=y_label)
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.2)
    return axes


def _image(axes: Axes) -> str:
    figure = axes.get_figure(root=True)
    assert figure is not None
    legend = figure.legend(loc="outside lower center", ncols=3, frameon=False, fontsize=9)
    for text in legend.get_texts():
        text.set_parse_math(False)
    figure.set_figheight(3.5 + 0.2 * -(-len(legend.get_texts()) // 3))
    file = io.BytesIO()
    with matplotlib.rc_context({"svg.hashsalt": "mexmi"}):  # The same results give the same bytes.
        figure.savefig(file, format="svg", metadata={"Date": None})
    return f"data:image/svg+xml;base64,{base64.b64encode(file.getvalue()).decode()}"
