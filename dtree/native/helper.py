"""A process that compiles the routines that it is sent, until it is left idle."""

import gc
import os
import queue
import sys
import threading
from contextlib import suppress

_IDLE_SECONDS = 5


def main() -> None:
    gc.disable()
    # The last first, since the process that sent them starts from the first.
    lines: queue.LifoQueue[str] = queue.LifoQueue()

    def listen() -> None:
        for line in sys.stdin:
            lines.put(line)
        os._exit(0)

    threading.Thread(target=listen, daemon=True).start()
    from dtree.native.routines import ROUTINES
    from dtree.native.spelling import parse

    while True:
        line = lines.get(timeout=_IDLE_SECONDS)
        with suppress(Exception):  # Whoever needs it will meet the error.
            name, arguments = parse(line)
            ROUTINES[name].ready(arguments, yields=True)


if __name__ == "__main__":
    try:
        main()
    finally:  # Idle, or interrupted. Python would abort if it shut down while a thread reads stdin.
        os._exit(0)
