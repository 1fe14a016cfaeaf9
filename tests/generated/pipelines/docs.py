"""Draws texts and ready-made docs, as plain data from which each run makes its own."""

import random
from typing import NamedTuple

from spacy.tokens import Doc, Span
from spacy.vocab import create_vocab

WORDS = [
    *("the", "a", "via", "of", "in", "and", "Oslo", "Ada", "NASA", "cats", "dogs", "walked", "talked"),
    *("sings", "running", "café", "naïve", "東京", "42", "3.5", "e-mail", ".", "!", "?", ",", "(", "🙂"),
]
WHITESPACE = [" ", "\n", "\n\n"]
TAGS = ("DT", "NN", "NNS", "VBD", "IN")
POS = ("DET", "NOUN", "VERB", "ADP")
MORPHS = ("Number=Sing", "Number=Plur", "Number=Sing|Tense=Past", "")
DEPS = ("nsubj", "obj", "det")
ENTITY_TYPES = ("PER", "LOC", "ORG")
# The entity recognizer first meets these in a doc.
NEW_ENTITY_TYPES = ("EVENT", "LAW", "WORK")
SPAN_LABELS = ("X", "Y", "Z")
CATEGORIES = ("A", "B", "C")
ANNOTATIONS = ("tags", "morphology", "lemmas", "sentences", "parse", "ents", "spans", "cats")
# The lengths fall on both sides of any that a batched form is likely to treat differently.
LENGTHS = (1, 1, 2, 3, 5, 8, 13, 21, 70)


class Source(NamedTuple):
    words: tuple[str, ...]
    is_text: bool = False
    presets: tuple[str, ...] = ()
    has_own_vocab: bool = False
    seed: int = 0

    def __str__(self):
        if self.is_text:
            return f"text of {len(self.words)}"
        return f"Doc({', '.join([str(len(self.words)), *self.presets, *['own vocab'] * self.has_own_vocab])})"


def draw_words(rng, length):
    """No pair of words repeats. Tokens with the same neighbours would have scores that tie exactly."""
    words, pairs = [], set()
    while len(words) < length:
        word = rng.choice(WHITESPACE if rng.random() < 0.05 else WORDS)
        if (pair := (*words[-1:], word)) not in pairs:
            pairs.add(pair)
            words.append(word)
    return tuple(words)


def draw_sources(rng, have_own_vocabs):
    texts = [draw_words(rng, length) for length in rng.sample(LENGTHS, rng.randint(3, 6))]
    texts += rng.sample([(), (), (" ",), ("\n", " ")], rng.randint(0, 3))
    rng.shuffle(texts)
    sources = []
    for words in texts:
        if rng.random() < 0.4 and not have_own_vocabs:
            sources.append(Source(words, is_text=True))
        else:
            presets = rng.sample((*ANNOTATIONS, "blocked ents", "user data"), rng.randint(0, 4))
            sources.append(Source(words, False, tuple(presets), have_own_vocabs, rng.getrandbits(32)))
    return sources


def make_input(nlp, source):
    if source.is_text:
        return " ".join(source.words)
    rng = random.Random(source.seed)
    vocab = _vocab_like(nlp) if source.has_own_vocab else nlp.vocab
    doc = Doc(vocab, list(source.words), [rng.random() < 0.8 for _ in source.words])
    # The parse comes last, since spaCy refuses to move a parsed doc's sentence boundaries.
    for preset in sorted(source.presets, key="parse".__eq__):
        PRESETTERS[preset](doc, rng, 0.4)
    return doc


def gold_docs(vocab):
    """They hold every label that the components are to know."""
    rng = random.Random(0)
    docs = [Doc(vocab, rng.sample(WORDS, 20)) for _ in range(3)]
    for doc in docs:
        for name in ("tags", "morphology", "lemmas", "parse", "spans", "cats"):
            PRESETTERS[name](doc, rng, 1)
        _set_ents(doc, rng, 1, ENTITY_TYPES)
    return docs


def _vocab_like(nlp):
    vocab = create_vocab(nlp.lang, nlp.Defaults)
    # Assigning the pipeline's vectors would bring all its strings along.
    if nlp.vocab.vectors.size:
        vocab.vectors.from_bytes(nlp.vocab.vectors.to_bytes(exclude=["strings"]))
    # Stock spaCy fails on an entity, a span or an arc whose label the doc's own vocabulary lacks.
    for label in (*ENTITY_TYPES, *NEW_ENTITY_TYPES, *SPAN_LABELS, *DEPS, "ROOT", "dep"):
        vocab.strings.add(label)
    return vocab


def learn_labels(doc, nlp):
    """Stock gives a doc the keys of its tags, arcs and features, and leaves their texts in the pipeline's
    vocabulary. A doc with a vocabulary of its own needs them before it can be read.
    """
    if doc.vocab is nlp.vocab:
        return doc
    for key in doc.to_array(["TAG", "DEP"]).ravel().tolist():
        if key and key in nlp.vocab.strings:
            doc.vocab.strings.add(nlp.vocab.strings[key])
    for key in doc.to_array("MORPH").tolist():
        if key and key in nlp.vocab.strings:
            doc.vocab.morphology.add(nlp.vocab.strings[key])
    return doc


def _some(items, rng, share):
    return [item for item in items if rng.random() < share]


def _some_spans(doc, rng, share, labels):
    starts = _some(range(0, len(doc), 4), rng, share)
    return [Span(doc, i, min(i + rng.randint(1, 3), len(doc)), rng.choice(labels)) for i in starts]


def _set_tags(doc, rng, share):
    for token in _some(doc, rng, share):
        token.tag_ = rng.choice(TAGS)


def _set_morphology(doc, rng, share):
    for token in _some(doc, rng, share):
        token.pos_ = rng.choice(POS)
    for token in _some(doc, rng, share):
        token.set_morph(rng.choice(MORPHS))


def _set_lemmas(doc, rng, share):
    for token in _some(doc, rng, share):
        token.lemma_ = token.lower_.removesuffix("s").removesuffix("ed")


def _set_sentences(doc, rng, share):
    for token in _some(doc[1:], rng, share):
        token.is_sent_start = rng.random() < 0.4


def _set_parse(doc, rng, share):
    """Each sentence has five tokens, which all depend on one of them."""
    for start in range(0, len(doc), 5):
        sentence = doc[start : start + 5]
        root = rng.choice(sentence)
        for token in sentence:
            token.head, token.dep_ = root, "ROOT" if token == root else rng.choice(DEPS)
    # Setting heads one by one leaves the subtrees' edges and the sentence boundaries out of date.
    doc.from_array(["HEAD", "DEP"], doc.to_array(["HEAD", "DEP"]))


def _set_ents(doc, rng, share, labels=(*ENTITY_TYPES, NEW_ENTITY_TYPES[0])):
    ents = _some_spans(doc, rng, share, labels)
    for ent in _some(ents, rng, 0.5):
        ent.kb_id_, ent.id_ = "Q1", "preset"
    doc.set_ents(ents, default="outside" if share == 1 else "unmodified")


def _block_ents(doc, rng, share):
    # `_some_spans` never reaches these tokens.
    spans = [doc[i : i + 1] for i in _some(range(3, len(doc), 4), rng, share)]
    doc.set_ents([], blocked=spans[::2], outside=spans[1::2], default="unmodified")


def _set_spans(doc, rng, share):
    doc.spans["sc"] = _some_spans(doc, rng, share, SPAN_LABELS)
    doc.spans["other"] = _some_spans(doc, rng, share, SPAN_LABELS)
    doc.spans["other"].attrs["origin"] = ["preset", (1, 2)]


def _set_cats(doc, rng, share):
    chosen = rng.choice(CATEGORIES)
    doc.cats = {label: float(label == chosen) for label in _some(CATEGORIES, rng, share)}


def _set_user_data(doc, rng, share):
    doc.user_data["given"] = {"list": [1, 2], "tuple": (1.5, "a")}
    doc.sentiment = 0.25


PRESETTERS = {
    "tags": _set_tags,
    "morphology": _set_morphology,
    "lemmas": _set_lemmas,
    "sentences": _set_sentences,
    "parse": _set_parse,
    "ents": _set_ents,
    "blocked ents": _block_ents,
    "spans": _set_spans,
    "cats": _set_cats,
    "user data": _set_user_data,
}
