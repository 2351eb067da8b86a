"""The `mexmi` command. Commands import what they need when they run, so `--help` is quick."""

import signal
import sys
import traceback

import typer

from mexmi_lab.cli import attack, keys, lab, log, own, serve, tracing
from shared.errors import InputError, MexmiError

# Typer's own tracebacks would print local variables, and so keys.
app = typer.Typer(
    help="Measure how cheaply a classifier API can be copied and what it reveals.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for command in (
    lab.demo,
    own.init,
    lab.evaluate,
    lab.prepare,
    serve.serve,
    attack.attack,
    lab.audit,
    tracing.trace,
    lab.score,
    lab.report,
    lab.compare,
):
    app.command()(command)
app.command("import")(own.import_model)
app.add_typer(keys.app, name="keys")
app.add_typer(log.app, name="log")
app.add_typer(tracing.marks, name="marks")

_BAD_PATHS = (
    FileNotFoundError,
    FileExistsError,
    NotADirectoryError,
    IsADirectoryError,
    PermissionError,
)


def main() -> None:
    # Unwinding on SIGTERM, as on Ctrl-C, stops child processes and releases locks.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        app(prog_name="mexmi")
    except MexmiError as error:
        _fail(str(error), error.exit_code)
    except OSError as error:
        kind = InputError if isinstance(error, _BAD_PATHS) else MexmiError
        _fail(
            f"{error.filename}: {error.strerror}." if error.filename else str(error), kind.exit_code
        )
    except Exception:  # Python's own exit code for these is the gate's.
        traceback.print_exc()
        sys.exit(MexmiError.exit_code)


def _fail(message: str, exit_code: int) -> None:
    print(f"Error: {message}", file=sys.stderr)
    sys.exit(exit_code)
