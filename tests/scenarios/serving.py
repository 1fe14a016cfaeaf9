"""What the scenarios share."""

import os
import subprocess
import sys
import textwrap

import spacy
from thinc.api import use_ops

import ops_plugin
from ops_plugin.cli.sample import sample_texts

TEXTS = [text.content for text in sample_texts()]
ATTRIBUTES = ["ORTH", "TAG", "HEAD", "DEP", "ENT_IOB", "ENT_TYPE", "SENT_START"]


def annotations(docs):
    return [doc.to_array(ATTRIBUTES).tolist() for doc in docs]


def on_cpu(folder, texts=TEXTS):
    with use_ops("cpu"):
        return annotations(spacy.load(folder).pipe(texts))


def load(folder, device, **options):
    ops_plugin.activate(device)
    return ops_plugin.accelerate(spacy.load(folder), **options)


def start(folder, program, *arguments, **environment):
    """A script in a process of its own."""
    script = folder / f"script_{abs(hash(program))}.py"
    if not script.exists():
        script.write_text(textwrap.dedent(program))
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    command = [sys.executable, script, *map(str, arguments)]
    return subprocess.Popen(command, text=True, env={**os.environ, **environment}, **pipes)


def finish(process, status=0):
    """Its output. The limit turns a hang into a failure."""
    try:
        out, errors = process.communicate(timeout=300)
    finally:
        process.kill()
    assert process.returncode == status, errors
    return out, errors
