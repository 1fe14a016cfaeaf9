"""Notes that the tests have passed on a spaCy: python -m tests.upstream.check_sources [FOLDER ...]

Each folder is an unpacked `spacy` package. The default is the one that is installed, as it always is for
the transformer packages.
"""

import json
import sys
from pathlib import Path

from ops_plugin.nlp import registry
from ops_plugin.upstream import sources


def restated_files():
    forms = [
        *registry.COMPONENTS.values(),
        *registry.LAYERS.values(),
        *registry.REBINDINGS.values(),
        registry.RUNNER,
    ]
    modules = *sources.HUGGING_FACE_MODELS.values(), sources.HUGGING_FACE_SHARED_MODULE
    return sorted({name for form in forms for name in form.restates} | set(map(sources.source_of, modules)))


def add_digests(folders):
    old = json.loads(sources.CHECKED.read_text()) if sources.CHECKED.exists() else {}
    lines = []
    for name in restated_files():
        paths = [folder / name for folder in folders if ":" not in name] or [sources.installed_path(name)]
        digests = {*old.get(name, []), *map(sources.digest, paths)}
        lines.append(f"  {json.dumps(name)}: {json.dumps(sorted(digests))}")
    sources.CHECKED.write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    add_digests([Path(argument) for argument in sys.argv[1:]])
