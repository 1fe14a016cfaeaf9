"""Seeded docs and patterns, and a way to compare all that two pipelines do with them."""

import spacy
from spacy.tokens import Doc

import ops_plugin

WORDS = [
    *("the", "The", "cat", "cats", "Cat", "dog", "dogs", "ran", "run", "runs", "a", "b", "12", "3.5"),
    *(".", ".", "!", "?", ",", ")", "。", "😀", "X", "a.org/b", " ", "\n"),
]
ANNOTATIONS = {
    "tags": ["NN", "NNS", "VB", "DT"],
    "pos": ["NOUN", "VERB", "DET", "PROPN", "ADJ"],
    "morphs": ["", "Number=Sing", "Number=Plur", "Case=Nom|Number=Plur", "VerbForm=Inf"],
    "lemmas": ["", "cat", "run"],
    "deps": ["nsubj", "det"],
    "sent_starts": [True, False, None, None],
    "ents": ["O", "O", "", "", "B-OLD", "B-A"],
}
COLUMNS = [
    *("ORTH", "SPACY", "NORM", "LOWER", "LEMMA", "POS", "TAG", "MORPH", "DEP", "HEAD", "SENT_START"),
    *("IS_STOP", "ENT_IOB", "ENT_TYPE", "ENT_ID", "ENT_KB_ID"),
]
OPERATORS = ["!", "?", "*", "+", "{2}", "{1,2}", "{,2}", "{2,}", "{0,1}"]


def random_docs(rng, count=20, chance_of_each=1.0, words=WORDS, annotations=ANNOTATIONS):
    """The arguments for each `Doc`, so that two pipelines can each have their own."""
    docs = []
    for _ in range(count):
        length = rng.choice([0, 1, 2, 9, 14, 20, 30])
        chosen = [name for name in annotations if rng.random() < chance_of_each]
        docs.append({name: rng.choices(annotations[name], k=length) for name in chosen})
        docs[-1]["words"] = rng.choices(words, k=length)
    return docs


def docs_for(nlp, arguments):
    return [Doc(nlp.vocab, **{name: list(values) for name, values in each.items()}) for each in arguments]


def random_test(rng):
    word, words = rng.choice(WORDS), rng.sample(WORDS, 5)
    morphs = ANNOTATIONS["morphs"]
    return rng.choice(
        [
            {},
            {rng.choice(["ORTH", "TEXT", "text", "LOWER", "NORM"]): word},
            {rng.choice(["ORTH", "LOWER", "LEMMA"]): {rng.choice(["IN", "NOT_IN", "INTERSECTS"]): words}},
            {"LOWER": {"IN": words, "NOT_IN": [word]}},
            {"TEXT": {"REGEX": rng.choice(["^c", "s$", r"\d", {"IN": ["^r", "g"]}, {"NOT_IN": ["a"]}])}},
            {"LOWER": {rng.choice(["FUZZY", "FUZZY1"]): rng.choice([word, {"IN": ["cat", "runs"]}])}},
            {"LENGTH": rng.choice([3, {"IN": [1, 4]}, {rng.choice(["==", "!=", ">=", "<=", ">", "<"]): 3}])},
            {rng.choice(["IS_PUNCT", "IS_ALPHA", "LIKE_NUM", "IS_STOP", "IS_SPACE"]): rng.random() < 0.5},
            {rng.choice(["IS_SENT_START", "SENT_START", "SPACY"]): rng.random() < 0.5},
            {"TAG": rng.choice([*ANNOTATIONS["tags"], {"REGEX": "^N"}, {"NOT_IN": ["", "VB"]}])},
            {"POS": rng.choice([*ANNOTATIONS["pos"], {"IN": ["NOUN", "VERB"]}])},
            {"MORPH": rng.choice([*morphs, {"IN": ["Number=Plur|Case=Nom", ""]}])},
            {"MORPH": {rng.choice(["IS_SUBSET", "IS_SUPERSET", "INTERSECTS"]): rng.sample(morphs[1:3], 1)}},
            {"ENT_TYPE": rng.choice(["", "OLD", "A"])},
            {"ENT_IOB": rng.choice(["B", "O", "", 3, {"IN": ["B"]}])},
            {"DEP": "det"},
            {"SHAPE": "xxx"},
        ]
    )


def random_pattern(rng, extension=None):
    pattern = []
    for _ in range(rng.randint(1, 4)):
        token = random_test(rng) | (random_test(rng) if rng.random() < 0.2 else {})
        if extension and rng.random() < 0.1:
            token["_"] = {extension: rng.choice([3, {">": 2}])}
        pattern.append(token | ({"OP": rng.choice(OPERATORS)} if rng.random() < 0.4 else {}))
    return pattern


def _split_at_spaces(nlp):
    return spacy.tokenizer.Tokenizer(nlp.vocab)


def blank(language="en"):
    """Without the language's tokenizer rules, which take a while to compile."""
    nlp = spacy.util.get_lang_class(language)(create_tokenizer=_split_at_spaces)
    nlp.batch_size = 20
    return nlp


def stock_and_fast(build, language="en"):
    """A stock pipeline and an accelerated one, each filled by `build`."""
    stock, fast = blank(language), blank(language)
    build(stock)
    build(fast)
    return stock, ops_plugin.accelerate(fast)


def described(doc):
    if doc is None:
        return None
    groups = {"ents": doc.ents, **doc.spans}
    return (
        doc.to_array(COLUMNS).tolist(),
        [(token.lemma_, str(token.morph)) for token in doc],
        {
            key: [(each.start, each.end, each.label_, each.id_) for each in spans]
            for key, spans in groups.items()
        },
        doc.user_data,
    )


def outcome(docs):
    """The docs that come out, and then the error if there is one."""
    results = []
    try:
        for doc in docs:
            results.append(described(doc))
    except Exception as error:
        results.append((type(error), str(error)))
    return results


def in_batches(nlp, docs, **options):
    """With no model `nlp.pipe` takes one doc at a time. A component alone takes a list in batches."""
    (_, first), *others = nlp.pipeline
    if others or not hasattr(first, "pipe"):
        return nlp.pipe(docs, **options)
    return first.pipe(docs, **{"batch_size": nlp.batch_size} | options)


def assert_same(stock, fast, arguments, **options):
    expected = outcome(in_batches(stock, docs_for(stock, arguments), **options))
    assert outcome(in_batches(fast, docs_for(fast, arguments), **options)) == expected
    return expected
