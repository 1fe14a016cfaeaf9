"""A pytest plugin that gives every pipeline the fast tokenizer, rulers, sentencizer and lemmatizer."""

from functools import wraps

from spacy.language import Language

import ops_plugin
from ops_plugin.nlp.rules import caching, lemmatizer, ruler, sentencizer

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
    sentencizer._FEWEST_TOKENS = lemmatizer._FEWEST_TOKENS = lemmatizer._FEWEST_FOR_OTHER_METHODS = 0
    caching._cost_of_columns = lambda *counts: -1
    ruler._TOKENS_BEFORE_COMPILING = 0
    ruler.spacys_work = lambda *counts: 10**6
