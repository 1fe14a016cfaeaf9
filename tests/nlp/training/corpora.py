"""Seeded random corpora, and all that can be seen of the examples that are read from them."""

import random

import spacy
from spacy.tokens import Doc, DocBin, Span

import ops_plugin

# The tokenizer splits some of these, gives some a norm of their own, and joins others to their neighbours.
WORDS = [
    "the",
    "Cats",
    "don't",
    "do",
    "n't",
    "gonna",
    "U.S.",
    "e-mail",
    ":",
    ")",
    "(:",
    "\n",
    " ",
    "É",
    "3.5",
]
TAGS = ["", "NN", "VB", "DT", "-LRB-"]
POS = ["", "NOUN", "VERB", "X"]
MORPHS = [None, "", "Number=Sing", "Case=Acc,Nom|Number=Plur", "Tense=Past"]
DEPS = ["nsubj", "obj", "det", "dep", "root", "subtok"]
ATTRIBUTES = [
    "ORTH",
    "SPACY",
    "IDX",
    "NORM",
    "LEMMA",
    "TAG",
    "POS",
    "MORPH",
    "HEAD",
    "DEP",
    "SENT_START",
    "ENT_IOB",
    "ENT_TYPE",
    "ENT_KB_ID",
    "ENT_ID",
]


def add_trees(rng, doc):
    """Sentences of up to seven tokens. Many are not projective, and some tokens have no head or no label."""
    for start in range(0, len(doc), 7):
        root, *others = rng.sample(list(doc[start : start + 7]), len(doc[start : start + 7]))
        root.dep_, attached = rng.choice(["ROOT", "Root"]), [root]
        for token in others:
            if rng.random() < 0.9:
                token.head, token.dep_ = rng.choice(attached), rng.choice([*DEPS, ""])
            attached.append(token)


def random_doc(rng, vocab):
    n = rng.choice([0, 1, 2, 5, 9, 16, 24])
    words = [rng.choice([*WORDS, f"w{rng.randrange(999)}!"]) for _ in range(n)]
    doc = Doc(vocab, words, None if rng.random() < 0.2 else [rng.random() < 0.7 for _ in words])
    for token in doc:
        token.tag_, token.pos_, token.lemma_ = rng.choice(TAGS), rng.choice(POS), token.lower_
        token.set_morph(rng.choice(MORPHS))
    if rng.random() < 0.8:
        add_trees(rng, doc)
    spans = [Span(doc, i, i + rng.choice([1, 2]), rng.choice("ABC"), "Q1") for i in range(0, n - 2, 5)]
    doc.set_ents(spans, default=rng.choice(["outside", "missing"]))
    if rng.random() < 0.5:
        doc.spans["sc"] = spans
        doc.spans["sc"].attrs["notes"] = [n]
    doc.cats, doc.user_data["notes"] = {"A": rng.random()}, {"length": n}
    return doc


def write_corpus(path, seed, n_docs=14, **options):
    rng, vocab = random.Random(seed), spacy.vocab.Vocab()
    docs = [random_doc(rng, vocab) for _ in range(n_docs)]
    DocBin(docs=docs, store_user_data=seed % 2 == 0, **options).to_disk(path)
    return path


def write_folder(folder, seed):
    for i in range(3):
        write_corpus(folder / f"{i}.spacy", seed * 3 + i)
    return folder


def blank():
    """With a few of English's special cases, since loading them all takes longer than a test."""
    return spacy.blank("xx", config={"nlp": {"tokenizer": {"@tokenizers": "tests.few_cases"}}})


@spacy.registry.tokenizers("tests.few_cases")
def few_cases():
    cases = {
        "don't": [{"ORTH": "do", "NORM": "do"}, {"ORTH": "n't", "NORM": "not"}],
        "gonna": [{"ORTH": "gon", "NORM": "going"}, {"ORTH": "na", "NORM": "to"}],
        ":)": [{"ORTH": ":)"}],
    }
    prefixes, suffixes = (
        spacy.util.compile_prefix_regex([r"\(", r"\)", ":"]),
        spacy.util.compile_suffix_regex("!:"),
    )
    return lambda nlp: spacy.tokenizer.Tokenizer(nlp.vocab, cases, prefixes.search, suffixes.search)


def stock_and_fast():
    """spaCy's own reader serves the first, since it is not accelerated."""
    return blank(), ops_plugin.accelerate(blank())


def view_doc(doc):
    spans = {
        key: (group.attrs, [(s.start, s.end, s.label_) for s in group]) for key, group in doc.spans.items()
    }
    return doc.text, doc.to_array(ATTRIBUTES).tolist(), doc.has_unknown_spaces, doc.cats, doc.user_data, spans


def view(examples):
    return [
        (type(each), view_doc(each.predicted), view_doc(each.reference), each.get_aligned("TAG"))
        for each in examples
    ]
