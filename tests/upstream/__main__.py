"""Run the tests that thinc and spaCy ship, with this plugin on. Other arguments go to pytest.

ops: thinc's test_ops.py, with CudaOps as its GPU backend.
suites: thinc's layer and model tests, and spaCy's pipeline, parser and serialization tests.
    Those that fail run again on stock, and must fail there too or be listed in exceptions.py.
rules: spaCy's tests of tokenizers, languages, rulers, the sentencizer and the lemmatizer, on the CPU.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from .exceptions import EXCEPTIONS

BACKENDS = {"gpu": "cuda", "emulator": "cuda-emulator"}
SUITES = ["thinc.tests.layers", "thinc.tests.model"]
SUITES += ["spacy.tests.pipeline", "spacy.tests.parser", "spacy.tests.serialize"]
RULE_PIPES = "attributeruler", "entity_ruler", "span_ruler", "sentencizer", "lemmatizer"
RULE_SUITES = ["spacy.tests.tokenizer", "spacy.tests.lang"]
RULE_SUITES += [f"spacy.tests.pipeline.test_{name}" for name in RULE_PIPES]
# Each worker imports spaCy and opens its own CUDA context, so more of them only start slower.
MOST_WORKERS = 8


def run_pytest(modules, plugin, *arguments):
    command = [sys.executable, "-m", "pytest", "--pyargs", *modules, "-p", f"upstream.{plugin}"]
    command += ["-p", "no:cacheprovider", "-n", "auto", f"--maxprocesses={MOST_WORKERS}", "-q", "--tb=line"]
    # By path, since some installed packages ship a top-level "tests" that would hide ours.
    paths = filter(None, [str(Path(__file__).resolve().parent.parent), os.environ.get("PYTHONPATH")])
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(paths), "OMP_NUM_THREADS": "1"}
    # thinc's tests give NumPy arrays to the backend, which the strict emulator refuses as a card does.
    environment["CUDA_OPS_STRICT_EMULATOR"] = "0"
    return subprocess.call([*command, "--disable-warnings", *arguments], env=environment)


def run_ops(device, arguments):
    backend = f"--thinc-backend={BACKENDS[device]}"
    return run_pytest(["thinc.tests.backends.test_ops"], "ops_backend", backend, "--maxfail=15", *arguments)


def run_rules(device, arguments):
    return run_pytest(RULE_SUITES, "host_rules", *arguments)


def run_suites(device, arguments):
    with tempfile.TemporaryDirectory() as folder:
        ours, stock = Path(folder, "ours"), Path(folder, "stock")

        def failures(backend, path, *more):
            options = f"--backend={backend}", f"--failures={path}", *more, *arguments
            if run_pytest(SUITES, "whole_backend", *options) not in (0, 1):
                sys.exit(f"pytest did not finish on {backend}")
            return set(path.read_text().splitlines())

        on_ours = failures(device, ours)
        on_stock = failures(f"stock-{device}", stock, f"--only-from={ours}", "--tb=no") if on_ours else set()
    reasons = {name: EXCEPTIONS.get(name.partition("[")[0]) for name in sorted(on_ours - on_stock)}
    print(f"{len(on_stock)} fail on stock too. {len(reasons)} fail only with the plugin:")
    for name, reason in reasons.items():
        print(f"  {name}: {reason or 'UNEXPLAINED'}")
    return int(not all(reasons.values()))


def main():
    parts = {"ops": run_ops, "suites": run_suites, "rules": run_rules}
    parser = argparse.ArgumentParser(
        prog="python -m tests.upstream", description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--device", choices=BACKENDS, default="gpu")
    parser.add_argument("--part", choices=parts, help="default: all")
    args, pytest_args = parser.parse_known_args()
    if args.device == "gpu" and args.part != "rules":
        from thinc.compat import has_cupy_gpu

        if not has_cupy_gpu:
            parser.error("CuPy sees no GPU; --device emulator works without one")
    return max(run(args.device, pytest_args) for name, run in parts.items() if args.part in (name, None))


if __name__ == "__main__":
    sys.exit(main())
