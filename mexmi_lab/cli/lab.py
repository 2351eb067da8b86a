"""The referee's commands."""

from pathlib import Path
from typing import Annotated

import typer

from mexmi_lab.cli.options import (
    DEFAULT_DATABASE,
    DEMO_FOLDER,
    DatabaseUrl,
    Out,
    Threads,
    begin_training,
)

ScenarioName = Annotated[
    str, typer.Argument(metavar="SCENARIO", help="A TOML file, or a built-in name such as demo.")
]
DataFolder = Annotated[
    Path | None,
    typer.Option("--data", help="Folder of NAME/train.parquet files. Default: download them."),
]


def demo(out: Out = DEMO_FOLDER, threads: Threads = None) -> None:
    """Train a digit classifier, serve it, copy it over HTTP and write a report."""
    evaluate("demo", out, threads=threads)


def evaluate(
    scenario: ScenarioName,
    out: Out,
    data: DataFolder = None,
    only: Annotated[
        list[str] | None, typer.Option(help="Run just this attacker; repeatable.")
    ] = None,
    jobs: Annotated[int, typer.Option(min=1, help="Attacks at once, sharing the threads.")] = 1,
    threads: Threads = None,
) -> None:
    """Run a scenario's attackers against its victim; write results.json and report.html."""
    from mexmi_lab import evaluation
    from mexmi_lab.report.terminal import print_summary
    from mexmi_lab.scenario import load_scenario

    begin_training(threads)
    print_summary(
        evaluation.evaluate(load_scenario(scenario).only(only or ()), out, data, jobs), out
    )


def prepare(
    scenario: ScenarioName, out: Out, data: DataFolder = None, threads: Threads = None
) -> None:
    """Train a scenario's victim; write the victim, pool and truth folders."""
    from mexmi_lab import preparation
    from mexmi_lab.scenario import load_scenario

    begin_training(threads)
    record = preparation.prepare(load_scenario(scenario), out, data)
    print(f"The victim's test accuracy is {record.test_accuracy:.1%}.")
    print(f"Prepared {out / 'victim'}, {out / 'pool'} and {out / 'truth'}.")


def score(
    prepared: Annotated[Path, typer.Argument(help="The folder that `mexmi prepare` wrote.")],
    attacks: Annotated[list[Path], typer.Argument(help="Folders that `mexmi attack` wrote.")],
    out: Annotated[Path, typer.Option(help="Folder for results.json and report.html.")],
    database: DatabaseUrl = DEFAULT_DATABASE,
    threads: Threads = None,
) -> None:
    """Score finished attacks against the truth and the server's log."""
    from mexmi_lab import referee
    from mexmi_lab.report import write_report
    from mexmi_lab.report.terminal import print_summary
    from victim_service.ledger.database import Database

    begin_training(threads)
    names = [path.resolve().name for path in attacks]
    if len(set(names)) < len(names):  # Equal names would be read as seeds of one attacker.
        names = [str(path) for path in attacks]
    with Database.open(database, create=False) as ledger:
        results = referee.score(prepared, list(map(referee.Entrant, names, attacks)), ledger)
    write_report(results, out)
    print_summary(results, out)


def report(
    folder: Annotated[Path, typer.Argument(help="A folder that holds results.json.")],
) -> None:
    """Draw report.html again from results.json alone."""
    from mexmi_lab.report import write_page
    from mexmi_lab.report.terminal import print_summary
    from mexmi_lab.results import Results

    results = Results.read(folder)
    write_page(results, folder)
    print_summary(results, folder)
