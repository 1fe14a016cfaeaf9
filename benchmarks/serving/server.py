"""Runs the example server on one side, in a process of its own: `-m benchmarks.serving.server SIDE`."""

import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping
from pathlib import Path

import ops_plugin

from .sides import Side

ROOT = Path(__file__).parents[2]


class Server:
    """The process starts at once, and chooses a free port."""

    def __init__(self, side: Side, environment: Mapping[str, str]) -> None:
        self._folder = tempfile.TemporaryDirectory()
        self._log = Path(self._folder.name, "log")
        command = [sys.executable, "-m", __name__, side.name, *["--dry-run"] * side.dry_run]
        variables = {**os.environ, **environment, "PIPELINE": side.pipeline}
        with self._log.open("w") as log:
            self._process = subprocess.Popen(command, env=variables, stdout=log, stderr=log)

    def port(self, timeout: float) -> int:
        """Waits until the server has warmed up."""
        deadline = time.monotonic() + timeout
        while not (found := re.search(r"running on http://127\.0\.0\.1:(\d+) ", self._log.read_text())):
            if self._process.poll() is not None or time.monotonic() > deadline:
                raise RuntimeError(f"the server did not start: {self._log.read_text()[-500:]}")
            time.sleep(0.1)
        return int(found[1])

    def stop(self) -> None:
        self._process.kill()
        self._process.wait()
        self._folder.cleanup()


def main() -> None:
    import uvicorn

    side = Side(sys.argv[1], os.environ["PIPELINE"], "--dry-run" in sys.argv)
    # The example knows nothing of sides. These two calls are all that differs among them.
    ops_plugin.activate = side.activate
    if side.name != "ours":
        ops_plugin.accelerate = lambda nlp: nlp
    uvicorn.run("examples.server:app", app_dir=str(ROOT), host="127.0.0.1", port=0, access_log=False)


if __name__ == "__main__":
    main()
