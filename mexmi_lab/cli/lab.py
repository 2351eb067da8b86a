"""The referee's commands."""

from pathlib import Path
from typing import Annotated

import typer

from mexmi_lab.cli.options import (
    DEFAULT_DATABASE,
    DEMO_FOLDER,
    DatabaseUrl,
    DataFolder,
    Device,
    Jobs,
    Out,
    Threads,
    begin_training,
    choices_from,
)

ScenarioName = Annotated[
    str, typer.Argument(metavar="SCENARIO", help="A TOML file, or a built-in name such as demo.")
]


def demo(
    out: Out = DEMO_FOLDER, jobs: Jobs = None, threads: Threads = None, device: Device = "auto"
) -> None:
    """Train a digit classifier, attack it over HTTP behind four defences, and write a report."""
    evaluate("demo", out, jobs=jobs, threads=threads, device=device)


def evaluate(
    scenario: ScenarioName,
    out: Out,
    data: DataFolder = None,
    only: Annotated[
        list[str] | None, typer.Option(help="Run just this attacker; repeatable.")
    ] = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="List the cells and their cost.")
    ] = False,
    jobs: Jobs = None,
    scheduler: Annotated[
        str | None, typer.Option(help="Run the cells on the Dask cluster at this address.")
    ] = None,
    threads: Threads = None,
    device: Device = "auto",
) -> None:
    """Run every attacker against every defence; write results.json and report.html."""
    from mexmi_lab import api
    from mexmi_lab.cli import terminal

    if dry_run:
        terminal.print_plan(api.with_victims(scenario), only or ())
        return
    begin_training(threads, device)
    results = api.evaluate(
        scenario, out, data=data, only=only or (), jobs=jobs, scheduler=scheduler
    )
    terminal.print_summary(results, out)
    raise typer.Exit(results.exit_code)


def prepare(
    scenario: ScenarioName,
    out: Out,
    data: DataFolder = None,
    threads: Threads = None,
    device: Device = "auto",
) -> None:
    """Train a scenario's victim; write the victim, pool and truth folders."""
    from mexmi_lab import api

    begin_training(threads, device)
    record = api.prepare(scenario, out, data=data)
    print(f"The victim's test accuracy is {record.test_accuracy:.1%}.")
    print(f"Prepared {out / 'victim'}, {out / 'pool'} and {out / 'truth'}.")


def audit(
    victim: Annotated[
        str, typer.Argument(metavar="VICTIM", help="A prepared folder, or a scenario.")
    ],
    out: Out,
    data: DataFolder = None,
    url: Annotated[str | None, typer.Option(help="Audit this live service.")] = None,
    answers: Annotated[
        Path | None, typer.Option(help="Audit an earlier audit's saved answers.")
    ] = None,
    copy: Annotated[Path | None, typer.Option(help="Audit a stolen copy, with no queries.")] = None,
    references: Annotated[
        int | None, typer.Option(help="Reference models; even. Default: as --minutes allow.")
    ] = None,
    minutes: Annotated[float, typer.Option(help="For training the reference models.")] = 2,
    learner: Annotated[
        str | None, typer.Option(help="The references' kind, or a TOML table. Default: found.")
    ] = None,
    by: Annotated[
        list[str] | None, typer.Option(help="Report this column's groups apart; repeatable.")
    ] = None,
    views: Annotated[
        int | None, typer.Option(help="Variants of each image to ask about. Default: 2.")
    ] = None,
    candidates: Annotated[
        int | None, typer.Option(help="Members and non-members. Default: all.")
    ] = None,
    budget: Annotated[int | None, typer.Option(help="The most queries to spend.")] = None,
    seed: Annotated[int, typer.Option(min=0)] = 0,
    scores: Annotated[
        Path | None, typer.Option(help="Rank the records by exposure, in this CSV.")
    ] = None,
    jobs: Jobs = None,
    threads: Threads = None,
    device: Device = "auto",
) -> None:
    """Measure what a model reveals about who was in its training set.

    With no --url, --answers or --copy, the victim is served locally. The key comes from
    MEXMI_API_KEY. Use it only on services that you own or are authorised to test.
    """
    from mexmi_lab import api
    from mexmi_lab.cli.terminal import print_summary

    begin_training(threads, device)
    found = api.audit(
        victim,
        out,
        data=data,
        url=url,
        answers=answers,
        copy=copy,
        scores=scores,
        jobs=jobs,
        references=references,
        minutes=minutes,
        learner=learner and choices_from([learner])[0],
        by=by or (),
        views=views,
        candidates=candidates,
        budget=budget,
        seed=seed,
    )
    print_summary(found, out)


def score(
    prepared: Annotated[Path, typer.Argument(help="The folder that `mexmi prepare` wrote.")],
    attacks: Annotated[list[Path], typer.Argument(help="Folders that `mexmi attack` wrote.")],
    out: Annotated[Path, typer.Option(help="Folder for results.json and report.html.")],
    database: DatabaseUrl = DEFAULT_DATABASE,
    threads: Threads = None,
    device: Device = "auto",
) -> None:
    """Score finished attacks against the truth and the server's log."""
    from mexmi_lab import api
    from mexmi_lab.cli.terminal import print_summary

    begin_training(threads, device)
    print_summary(api.score(prepared, attacks, database, out), out)


def report(
    folder: Annotated[Path, typer.Argument(help="A folder that holds results.json or audit.json.")],
) -> None:
    """Draw a report again from its JSON file alone."""
    from mexmi_lab import api
    from mexmi_lab.cli.terminal import print_summary

    print_summary(api.redraw(folder), folder)


def compare(
    old: Annotated[Path, typer.Argument(help="The results of the last release.")],
    new: Annotated[Path, typer.Argument(help="The results of this one.")],
) -> None:
    """Say what changed between two evaluations. Exit with 1 if something is clearly worse."""
    from mexmi_lab import api
    from mexmi_lab.cli.terminal import print_comparison

    print_comparison(found := api.compare(old, new))
    raise typer.Exit(found.exit_code)
