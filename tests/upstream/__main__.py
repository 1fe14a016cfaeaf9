"""Run thinc's test_ops.py with this plugin as its GPU backend. Other arguments go to pytest."""

import argparse
import os
import subprocess
import sys
from pathlib import Path

BACKENDS = {"gpu": "cuda", "emulator": "cuda-emulator"}
# Each worker imports thinc and opens its own CUDA context, so more of them only start slower.
MOST_WORKERS = 6


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.upstream", description=__doc__)
    parser.add_argument("--device", choices=BACKENDS, default="gpu")
    args, pytest_args = parser.parse_known_args()
    if args.device == "gpu":
        from thinc.compat import has_cupy_gpu

        if not has_cupy_gpu:
            parser.error("CuPy sees no GPU; --device emulator works without one")
    command = [sys.executable, "-m", "pytest", "--pyargs", "thinc.tests.backends.test_ops"]
    command += ["-p", "upstream.plugin", f"--thinc-backend={BACKENDS[args.device]}"]
    command += ["-p", "no:cacheprovider", "-n", "auto", f"--maxprocesses={MOST_WORKERS}"]
    command += ["-q", "--tb=line", "--disable-warnings", "--maxfail=15"]
    # By path, since some installed packages ship a top-level "tests" that would hide ours.
    paths = filter(None, [str(Path(__file__).resolve().parent.parent), os.environ.get("PYTHONPATH")])
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(paths), "OMP_NUM_THREADS": "1"}
    return subprocess.call([*command, *pytest_args], env=environment)


if __name__ == "__main__":
    sys.exit(main())
