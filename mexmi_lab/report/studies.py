"""A study as sentences, tables and a page."""

from pathlib import Path
from statistics import fmean

from mexmi_lab.report import REPORT_FILE, write_page
from mexmi_lab.report.figures import Table, ranged
from mexmi_lab.scoring.intervals import Interval
from mexmi_lab.study.record import Setting, StudyResults


def write_study(results: StudyResults, folder: Path) -> None:
    results.write(folder)
    models = dict.fromkeys(setting.model for setting in results.settings)
    sources = dict.fromkeys(setting.source for setting in results.settings)
    write_page(
        "study",
        folder / REPORT_FILE,
        title=results.study.name,
        results=results,
        findings=findings(results),
        tables={
            model: table([s for s in results.settings if s.model == model]) for model in models
        },
        curves={
            source: _curves([s for s in results.settings if s.source == source])
            for source in sources
        },
    )


def findings(results: StudyResults) -> list[str]:
    settings = results.settings
    aucs = {
        s.model: fmean(o.ours.auc.value for o in settings if o.model == s.model) for s in settings
    }
    ranked = ", ".join(
        f"{model} {auc:.2f}" for model, auc in sorted(aucs.items(), key=lambda pair: -pair[1])
    )
    beaten = [
        sum(getattr(s, attack).accuracy.low > s.always_member for s in settings)
        for attack in ("paper", "ours")
    ]
    return [
        f"Mean AUC of our best attack, where guessing scores 0.50: {ranked}.",
        f"Of {len(settings)} settings, the paper's threshold attack is clearly more accurate "
        f'than always answering "member" in {beaten[0]}, and ours in {beaten[1]}.',
        *results.notes,
    ]


def table(settings: list[Setting]) -> Table:
    headings = [
        "Data",
        "Share",
        "Victim's accuracy",
        'Always "member"',
        "Threshold: accuracy",
        "Precision",
        "Recall",
        "AUC",
        "Ours: accuracy",
        "AUC",
    ]
    rows = [
        [
            f"{s.source}\n{s.rows:,} rows",
            f"{s.share:.0%}",
            ranged(s.victim_accuracy),
            f"{s.always_member:.1%}",
            *(ranged(found) for found in (s.paper.accuracy, s.paper.precision, s.paper.recall)),
            ranged(s.paper.auc, ".3f"),
            ranged(s.ours.accuracy),
            ranged(s.ours.auc, ".3f"),
        ]
        for s in settings
    ]
    return Table(headings, rows)


def _curves(settings: list[Setting]) -> dict[str, dict[float, Interval]]:
    curves: dict[str, dict[float, Interval]] = {}
    for attack, name in (("paper", "threshold"), ("ours", "ours")):
        for setting in settings:
            curves.setdefault(f"{setting.model}, {name}", {})[setting.share] = getattr(
                setting, attack
            ).accuracy
    return curves
