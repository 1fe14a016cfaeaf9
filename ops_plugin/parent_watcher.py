"""Ends a worker with its parent, which may be killed before it can stop the worker and free the card."""

import multiprocessing
import os
import threading

# By this name, a transformer knows that the thread never uses the card, and may capture its graphs.
WATCHER_NAME = "ops_plugin.parent_watcher"


def exit_with_parent() -> None:
    threading.Thread(target=_wait_and_exit, name=WATCHER_NAME, daemon=True).start()


def _wait_and_exit() -> None:
    multiprocessing.parent_process().join()  # type: ignore[union-attr]
    os._exit(1)
