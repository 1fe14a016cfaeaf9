"""What users change while a pipeline is in use: its rules and words, and the docs on their way through it."""

import random
import re

import spacy
from spacy.language import Language
from spacy.tokens import Doc
from spacy.util import minibatch
from thinc.api import Model, chain

from ..pipelines.docs import PRESETTERS, WORDS

# The components and the layer below fail on this word.
POISON = "poison"
SPECIAL_CASES = (
    *(("gim", "me"), ("cat", "s"), ("walk", "ed"), ("e-mail",)),
    *(("New York",), ("ad", " ", "hoc"), ("the", "\n")),
)


def _components(nlp, *names):
    return [component for name, component in nlp.components if name in names]


def add_patterns(nlp, rng):
    for ruler in _components(nlp, "entity_ruler", "span_ruler"):
        pattern = rng.choice(([{"IS_LOWER": True}], [{"IS_PUNCT": True, "OP": "+"}], rng.choice(WORDS)))
        ruler.add_patterns([{"label": "ADDED", "pattern": pattern, "id": "added"}])
    for ruler in _components(nlp, "attribute_ruler"):
        ruler.add([[{"IS_ALPHA": True}]], rng.choice(({"TAG": "ADDED"}, {"POS": "VERB"}, {"NORM": "the"})))


def remove_patterns(nlp, rng):
    for ruler in _components(nlp, "entity_ruler"):
        if "stop" in ruler.ent_ids:
            ruler.remove("stop")
    for ruler in _components(nlp, "span_ruler", "attribute_ruler"):
        ruler.clear()


def add_special_case(nlp, rng):
    for words in rng.sample(SPECIAL_CASES, 3):
        tokens = [{"ORTH": word, "NORM": word.upper()} for word in words]
        nlp.tokenizer.add_special_case("".join(words), tokens)


def replace_affixes(nlp, rng):
    name, method = rng.choice((("suffix_search", "search"), ("infix_finditer", "finditer")))
    setattr(nlp.tokenizer, name, getattr(re.compile(r"[s\n]$" if method == "search" else r"[a\n]"), method))


def replace_special_cases(nlp, rng):
    nlp.tokenizer.rules = dict(list(nlp.tokenizer.rules.items())[::2])


def edit_special_cases_in_place(nlp, rng):
    """spaCy has compiled them, and takes no notice."""
    for case in ("don't", "Don't", ":)", "e.g."):
        nlp.tokenizer.rules.pop(case, None)


def edit_lemma_tables(nlp, rng):
    for lemmatizer in _components(nlp, "lemmatizer"):
        for name in lemmatizer.lookups.tables:
            table = lemmatizer.lookups.get_table(name)
            if name == "lemma_exc":
                table["noun"] = {word.lower(): ["edited"] for word in rng.sample(WORDS, 9)}
            elif name.startswith("lemma_lookup"):
                for word in rng.sample(WORDS, 9):
                    table[word] = "edited"
        if rng.random() < 0.7:
            lemmatizer.cache.clear()


def edit_lexemes(nlp, rng):
    for word in rng.sample(WORDS, 9):
        nlp.vocab[word].is_stop = not nlp.vocab[word].is_stop
        nlp.vocab[word].norm_ = rng.choice(WORDS)


def edit_settings(nlp, rng):
    for component in _components(nlp, "sentencizer", "entity_ruler", "span_ruler", "lemmatizer"):
        component.overwrite = not component.overwrite
    for sentencizer in _components(nlp, "sentencizer"):
        sentencizer.punct_chars.add(",")


RULE_CHANGES = (
    *(add_patterns, add_patterns, remove_patterns, edit_lemma_tables, edit_lexemes, edit_settings),
    *(add_special_case, add_special_case, replace_affixes, replace_special_cases),
)


def _annotate(doc, rng):
    # spaCy refuses to move a parsed doc's sentence boundaries.
    names = {"parse", "sentences"} if doc.has_annotation("DEP") else {"parse"}
    for name in rng.sample(sorted(PRESETTERS.keys() - names), 3):
        PRESETTERS[name](doc, rng, 0.4)
    return doc


def _set_norms(doc, rng):
    for token in list(doc)[::2]:
        token.norm_ = rng.choice(WORDS)
    return doc


def _retokenize(doc, rng):
    """spaCy moves no span group, and after a split it gives later docs the wrong rows of the tensor."""
    if len(doc) > 3 and not doc.spans:
        with doc.retokenize() as retokenizer:
            retokenizer.merge(doc[1:3])
            if len(doc[0]) > 1 and not doc.tensor.size:
                retokenizer.split(doc[0], [doc[0].text[0], doc[0].text[1:]], [(doc[0], 0)] * 2)
    return doc


def _scale_tensor(doc, rng):
    doc.tensor = doc.tensor * -0.5
    return doc


def _replace(doc, rng):
    if doc.tensor.size:
        return doc.copy()
    other = Doc(doc.vocab, [token.text for token in doc][::-1])
    other._context = doc._context
    return other


DOC_CHANGES = (_annotate, _annotate, _set_norms, _retokenize, _scale_tensor, _replace, lambda doc, rng: doc)


@Language.factory("generated_editor", default_config={"seed": 0, "batch_size": None})
def make_editor(nlp, name, seed, batch_size):
    return Editor(name, seed) if batch_size is None else BatchEditor(name, seed, batch_size)


class Editor:
    """Notes what it was given, and changes the doc in a way that the text decides."""

    def __init__(self, name, seed):
        self.name, self.seed = name, seed

    def __call__(self, doc, note=None):
        if any(token.text == POISON for token in doc) and self.seed % 2:
            raise RuntimeError(f"{self.name} met poison")
        rng = random.Random(f"{self.seed} {doc.text}")
        seen = doc.to_array(["TAG", "LEMMA", "HEAD", "SENT_START", "ENT_TYPE"])
        doc = rng.choice(DOC_CHANGES)(doc, rng)
        doc.user_data[self.name] = note, seen
        return doc


class BatchEditor(Editor):
    """Takes batches of a size of its own, drops some docs, and gives the rest in reverse."""

    def __init__(self, name, seed, batch_size):
        super().__init__(name, seed)
        self.batch_size = batch_size

    def pipe(self, docs, batch_size, note=None):
        for batch in minibatch(docs, self.batch_size):
            yield from [self(doc, (note, batch_size)) for doc in reversed(batch) if len(doc) % 7 != 6]


class RuleEditor:
    """Changes the rules of the pipeline that it is in, at every fifth doc."""

    def __init__(self, nlp, name, seed):
        self.nlp, self.rng, self.n_docs = nlp, random.Random(seed), 0

    def __call__(self, doc):
        self.n_docs += 1
        if self.n_docs % 5 == 0:
            self.rng.choice(RULE_CHANGES)(self.nlp, self.rng)
        return doc


Language.factory("generated_rule_editor", default_config={"seed": 0}, func=RuleEditor)


def _refuse_poison(model, docs, is_train):
    if any(token.text == POISON for doc in docs for token in doc):
        raise RuntimeError("the layer met poison")
    return docs, lambda d_docs: d_docs


@spacy.registry.architectures("generated.Fussy.v1")
def fussy(tok2vec: Model):
    model = chain(Model("refuse_poison", _refuse_poison), tok2vec)
    model.set_dim("nO", tok2vec.get_dim("nO"), force=True)
    return model
