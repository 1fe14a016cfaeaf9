"""Train a small pipeline on the CPU, then get the same annotations from the plugin's kernels."""

import sys

import spacy
from rich.progress import Progress

import ops_plugin
from ops_plugin.cli.sample import sample_docs, train_sample_pipeline

assert ops_plugin.__file__.startswith(sys.prefix), ops_plugin.__file__

stock = train_sample_pipeline(Progress(disable=True))
stock.to_disk("pipeline")
texts = [doc.text for doc in sample_docs(stock.vocab)]
expected = [doc.to_json() for doc in stock.pipe(texts)]

ops_plugin.activate("emulator")
nlp = ops_plugin.accelerate(spacy.load("pipeline"))
assert "parser: decodes in a kernel" in ops_plugin.explain(nlp)
assert [doc.to_json() for doc in nlp.pipe(texts)] == expected
