"""A server for a parent process: settings come on standard input, and the URL goes out."""

import os
import signal
import sys
import threading

from victim_service.process.server import listen, run, url_of
from victim_service.settings import ServiceSettings


def _stop_with_parent() -> None:
    # The pipe closes however the parent ends, even by SIGKILL.
    os.read(sys.stdin.fileno(), 1)
    os.kill(os.getpid(), signal.SIGTERM)


def main() -> None:
    settings = ServiceSettings.model_validate_json(sys.stdin.readline())
    threading.Thread(target=_stop_with_parent, daemon=True).start()
    listener = listen("127.0.0.1", 0)
    print(url_of(listener), flush=True)
    run(settings, listener)


if __name__ == "__main__":
    main()
