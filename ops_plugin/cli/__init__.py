"""The `cuda-ops` command."""

import sys
from importlib.util import find_spec

from .. import __version__

# This restates the `spacy` extra. Advice never names our own package, since pip would look for it on PyPI.
_SPACY_EXTRA = ("rich>=13.0", "spacy>=3.8.13,<3.9", "typer>=0.16,<1")


def install_spacy_command() -> str:
    from ..device.cuda.advice import pip_command

    return pip_command("install", *_SPACY_EXTRA)


def main() -> None:
    if sys.argv[1:] == ["--version"]:
        print(f"thinc-cuda-ops {__version__}")
        return
    missing = [name for name in ("spacy", "typer", "rich") if find_spec(name) is None]
    if missing and sys.argv[1:] in (["doctor"], ["doctor", "--json"]):
        from .doctor import run_doctor

        sys.exit(run_doctor(as_json="--json" in sys.argv))
    if missing:
        sys.exit(f"cuda-ops needs {', '.join(missing)}, of the `spacy` extra. Run: {install_spacy_command()}")

    from .app import app

    app(prog_name="cuda-ops")
