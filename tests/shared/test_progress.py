import contextvars

from shared import progress
from tests.support.processes import wait_until


def test_a_log_that_is_no_terminal_gets_lines_while_the_work_goes_on(capsys, monkeypatch):
    def work():
        progress.show_progress()
        with progress.track("Attacking", 600) as outer, progress.track("Training", 80) as inner:
            outer(100)
            inner(7)
            wait_until(lambda: "Attacking 100/600, Training 7/80" in capsys.readouterr().err, 10)

    monkeypatch.setattr(progress, "LOG_SECONDS", 0.05)
    contextvars.copy_context().run(work)
