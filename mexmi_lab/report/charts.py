"""The reports' charts, each as a `data:` URL of an SVG image."""

import base64
import io
from collections.abc import Iterator, Mapping, Sequence, Sized
from itertools import cycle, islice, product
from statistics import fmean
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from mexmi_lab.report.figures import exact
from mexmi_lab.report.series import HONEST
from mexmi_lab.scoring.intervals import Interval
from mexmi_lab.scoring.membership_metrics import RocMetrics
from mexmi_lab.scoring.results import Decision, RunResult
from victim_service.detectors import Evidence

# Okabe and Ito's colours, which stay distinct under colour blindness.
_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9")


def trade_off(rows: Mapping[str, Decision]) -> str:
    axes = _axes("Score distortion for honest users (0 to 2)", "Fidelity of the best copy")
    for (name, row), style, marker in zip(rows.items(), _styles(rows), cycle("osD^vPX")):
        assert row.distortion is not None
        axes.errorbar(
            row.distortion.value,
            row.fidelity.value,
            _errors([row.fidelity]),
            _errors([row.distortion]),
            fmt=marker,
            color=style["color"],
            markersize=3 * style["linewidth"] + 2,
            markerfacecolor="none",
            elinewidth=1,
            label=name,
        )
    axes.yaxis.set_major_formatter(_as_percent)
    return _image(axes)


def fidelity(groups: Mapping[str, list[RunResult]]) -> str:
    axes = _axes("Queries paid for", "Fidelity")
    for (name, runs), style in zip(groups.items(), _styles(groups), strict=True):
        by_queries: dict[int, list[float]] = {}
        for point in (point for run in runs for point in run.curve):
            by_queries.setdefault(point.queries, []).append(point.fidelity)
        queries, colour, size = sorted(by_queries), style["color"], 2 * style["linewidth"]
        low, mean, high = ([f(by_queries[q]) for q in queries] for f in (min, fmean, max))
        axes.plot(queries, mean, marker="o", markersize=size, label=name, **style)
        axes.fill_between(queries, low, high, color=colour, alpha=0.12, linewidth=0)
        final = fmean(run.fidelity.value for run in runs)
        if abs(final - mean[-1]) > 1e-9:
            axes.plot(queries[-1], final, "*", color=colour, markersize=8 + 1.5 * size)
        for alarm in (run.first_alarm for run in runs if run.first_alarm):
            axes.plot(alarm.queries, alarm.fidelity.value, "x", color=colour, markersize=4 + size)
    axes.set_xlim(left=0)
    axes.yaxis.set_major_formatter(_as_percent)
    return _image(axes)


def roc(curves: Mapping[str, RocMetrics]) -> str:
    axes = _axes("Non-members wrongly accused", "Members found")
    for (name, found), style in zip(curves.items(), _styles(curves), strict=True):
        rates, members = np.array(found.roc).T
        # Zero has no place on a log scale.
        axes.plot(rates, np.where(members > 0, members, np.nan), label=name, **style)
    start = min(1e-2, *(found.roc[0][0] for found in curves.values()))
    axes.plot([start, 1], [start, 1], color="#777", linestyle=":", label="guessing")
    axes.set(xscale="log", yscale="log", xlim=(start, 1), ylim=(start / 2, 1.2))
    axes.minorticks_off()
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter(_as_percent)
    return _image(axes)


def detector_trace(streams: Mapping[str, Evidence]) -> str:
    first = next(iter(streams.values()))
    axes = _axes("Queries", first.measure)
    for name, found, style in _styled(streams):
        axes.plot(*zip(*found.trace, strict=True), label=name, **style)
    label = f"alarm below {first.threshold:.3g}"
    axes.axhline(first.threshold, color="#b00020", linewidth=1, label=label)
    return _image(axes)


def distance_histograms(streams: Mapping[str, Evidence]) -> str:
    axes = _axes("Distance to the nearest earlier query", "Density")
    for name, found, style in _styled(streams):
        counts, edges = np.array(found.histogram_counts), np.array(found.histogram_edges)
        axes.stairs(counts / max(counts.sum(), 1) / np.diff(edges), edges, label=name, **style)
    axes.set_yticks([])
    return _image(axes)


def by_size(curves: Mapping[str, Mapping[float, Interval]], y_label: str) -> str:
    axes = _axes("Share of the data used", y_label)
    # The curves are two attacks on the same models, which keep their colours.
    styles = product(("--", "-"), islice(cycle(_COLOURS), len(curves) // 2))
    for (name, curve), (dashes, colour) in zip(curves.items(), styles, strict=True):
        values = [found.value for found in curve.values()]
        axes.errorbar(
            list(curve),
            values,
            _errors(list(curve.values())),
            color=colour,
            linestyle=dashes,
            marker="o",
            markersize=3,
            elinewidth=1,
            label=name,
        )
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter(_as_percent)
    return _image(axes)


def _errors(figures: Sequence[Interval]) -> list[list[float]]:
    return [[max(f.value - f.low, 0) for f in figures], [max(f.high - f.value, 0) for f in figures]]


def _as_percent(share: float, _: float) -> str:
    return exact(round(share, 9) + 0)


def _styles(names: Sized) -> list[dict[str, Any]]:
    """Each line is thinner than the last, so that equal curves do not hide one another."""
    widths = np.linspace(min(0.2 + len(names), 5), 1.2, len(names))
    looks = cycle(product(("-", "--", "-."), _COLOURS))
    return [
        {"color": colour, "linestyle": dashes, "linewidth": width}
        for width, (dashes, colour) in zip(widths, looks, strict=False)
    ]


def _styled(streams: Mapping[str, Evidence]) -> Iterator[tuple[str, Evidence, dict[str, Any]]]:
    for (name, found), style in zip(streams.items(), _styles(streams), strict=True):
        yield name, found, style | ({"color": "#444", "linestyle": "--"} if name == HONEST else {})


def _axes(x_label: str, y_label: str) -> Axes:
    axes = Figure(figsize=(5.6, 3.8), layout="constrained").subplots()
    axes.set(xlabel=x_label, ylabel=y_label)
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.2)
    return axes


def _image(axes: Axes) -> str:
    figure = axes.get_figure(root=True)
    assert figure is not None
    columns = 3 if max(map(len, axes.get_legend_handles_labels()[1]), default=0) <= 18 else 2
    legend = figure.legend(loc="outside lower center", ncols=columns, frameon=False, fontsize=9)
    for text in legend.get_texts():
        text.set_parse_math(False)
    figure.set_figheight(3.5 + 0.2 * -(-len(legend.get_texts()) // columns))
    file = io.BytesIO()
    with matplotlib.rc_context({"svg.hashsalt": "mexmi"}):  # The same results give the same bytes.
        figure.savefig(file, format="svg", metadata={"Date": None})
    return f"data:image/svg+xml;base64,{base64.b64encode(file.getvalue()).decode()}"
