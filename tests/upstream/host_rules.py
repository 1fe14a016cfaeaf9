"""A pytest plugin that gives every pipeline the fast tokenizer, rulers, sentencizer and lemmatizer."""

from functools import wraps

from spacy.language import Language

import ops_plugin
from ops_plugin.nlp.rules.lemmatizer import _FastLemmatizer
from ops_plugin.nlp.rules.matching import batch_matcher
from ops_plugin.nlp.rules.sentencizer import Sentencizer

from .whole_backend import accelerating_add_pipe


def accelerating_init(init):
    @wraps(init)
    def run(nlp, *arguments, **options):
        init(nlp, *arguments, **options)
        ops_plugin.accelerate(nlp)

    return run


def pytest_configure(config):
    config.addinivalue_line("filterwarnings", "ignore:accelerate has no effect")
    Language.__init__ = accelerating_init(Language.__init__)
    Language.add_pipe = accelerating_add_pipe(Language.add_pipe)
    # The tests' docs are so short that they would otherwise all be left to spaCy.
    batch_matcher._LEAST_WORK = Sentencizer._fewest_tokens = _FastLemmatizer._fewest_tokens = 0
