"""A user's script, which knows nothing of the plugin. It prints where its parser comes from, and a doc."""

import json

import spacy

nlp = spacy.load("pipeline")
parser = nlp.get_pipe("parser")
print(json.dumps([type(parser).__module__, parser.model.ops.name, nlp("Anna lives in Paris.").to_json()]))
