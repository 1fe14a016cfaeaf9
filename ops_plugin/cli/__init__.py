"""The `cuda-ops` command."""

import sys
from importlib.util import find_spec


def main() -> None:
    missing = [name for name in ("spacy", "typer", "rich") if find_spec(name) is None]
    if missing and sys.argv[1:] in (["doctor"], ["doctor", "--json"]):
        from .doctor import run_doctor

        sys.exit(run_doctor(as_json="--json" in sys.argv))
    if missing:
        sys.exit(f"cuda-ops needs {', '.join(missing)}. Run: pip install 'thinc-cuda-ops[spacy]'")

    from .app import app

    app(prog_name="cuda-ops")
