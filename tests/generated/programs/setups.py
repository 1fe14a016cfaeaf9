"""Draws and builds the pipeline that a program uses: rules, some models, and components of the user's."""

import random

from spacy.lookups import Lookups

from ..pipelines.building import add_rules, build
from ..pipelines.docs import WORDS
from ..pipelines.drawing import Case, Drawer, architecture
from .changes import POISON

# Those that take seconds to load come last, where only the long run reaches them.
LANGUAGES = (
    *("en", "de", "es", "it", "pl", "el", "ca", "mk", "ru", "tr", "ar", "fa", "hi", "zh"),
    *("pt", "sv", "fi", "hu", "he", "da", "ro", "ht", "nl", "fr", "id"),
)
RULES = ("sentencizer", "entity_ruler", "span_ruler", "attribute_ruler", "lemmatizer")
MODELS = ("tagger", "morphologizer", "senter", "parser", "ner", "trainable_lemmatizer", "spancat")
# The others have no rules of their own, or need more than made-up tables.
LEMMATIZER_MODES = dict.fromkeys(("en", "de", "el", "ca", "mk", "nl", "fr", "ht"), "rule") | {
    "it": "pos_lookup"
}


def draw_setup(seed, language, *, has_models=False, rules=None, editor="generated_editor"):
    rng = random.Random(f"setup {seed}")
    factories = rng.sample(RULES, rules or rng.randint(1, len(RULES)))
    factories += rng.sample(MODELS, rng.randint(1, 3) * has_models)
    rng.shuffle(factories)
    if has_models:
        factories.insert(rng.choice((0, 0, 1)), "tok2vec")
    drawer = Drawer(rng, has_vectors=False, host_tensors=False)
    components = [(factory, drawer.config(factory)) for factory in factories]
    for factory, config in components:
        if factory == "lemmatizer":
            config |= {"mode": LEMMATIZER_MODES.get(language, "lookup"), "overwrite": rng.random() < 0.5}
        elif factory == "tagger" and rng.random() < 0.5:
            config["model"]["tok2vec"] = architecture(
                "generated.Fussy.v1", tok2vec=config["model"]["tok2vec"]
            )
    if editor == "generated_rule_editor":
        components.insert(rng.randint(0, len(components)), (editor, {"seed": rng.randrange(100)}))
    elif editor and rng.random() < 0.6:
        config = {"seed": rng.randrange(100), "batch_size": rng.choice((None, None, 3))}
        components.insert(rng.randint(0, len(components)), (editor, config))
    return Case(components, None, False, [], rng.getrandbits(32), language)


def build_setup(case):
    nlp = build(case)
    if nlp.has_pipe("lemmatizer"):
        lemmatizer = nlp.get_pipe("lemmatizer")
        lemmatizer.initialize(lookups=_lemma_tables(lemmatizer))
    add_rules(nlp)
    if nlp.has_pipe("attribute_ruler"):
        ruler = nlp.get_pipe("attribute_ruler")
        ruler.add([[{"LOWER": {"REGEX": "s$"}}]], {"POS": "NOUN", "MORPH": "Number=Plur"})
        ruler.add([[{"SUFFIX": {"IN": ["ked", "ing"]}}]], {"POS": "VERB"})
        # spaCy finds out that the index is out of range only when the pattern matches.
        ruler.add([[{"ORTH": POISON}, {"ORTH": POISON}]], {"TAG": "X"}, index=5)
    return nlp


def _lemma_tables(lemmatizer):
    tables = {
        "lemma_rules": {"noun": [["s", ""]], "verb": [["ed", ""], ["ning", ""], ["s", ""]]},
        "lemma_index": {"noun": ["cat", "dog"], "verb": ["walk", "run"]},
        "lemma_exc": {"noun": {"sings": ["song"]}},
    }
    lookups = Lookups()
    required, optional = lemmatizer.get_lookups_config(lemmatizer.mode)
    for name in required + optional:
        lookups.add_table(name, tables.get(name) or {word: word[:3] for word in WORDS[::2]})
    return lookups
