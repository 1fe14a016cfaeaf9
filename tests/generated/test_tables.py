"""No cell of `to_arrow` differs from stock's docs, whatever the pipeline and whichever columns are chosen."""

import random
from contextlib import suppress

import pytest
from pytest import approx

from ops_plugin import accelerate, activate, deactivate, to_arrow
from ops_plugin.nlp.table_plan import COLUMNS

from .pipelines.building import add_rules, load
from .pipelines.comparing import Route, Stock
from .pipelines.docs import Source
from .pipelines.drawing import draw_case
from .search import Difference, Findings, seed_chunks

VARIABLE = "GENERATED_TABLES"
# Each has words that its tokenizer has special cases for.
LANGUAGES = {"en": "I can't e.g.", "de": "z.B. auf'm", "nl": "d.w.z. 't", "es": "pal EE. UU.", "zh": "東京"}


def described(span):
    bounds = {"start": span.start_char, "end": span.end_char}
    return bounds | {"label": span.label_, "text": span.text, "kb_id": span.kb_id_}


def of_tokens(read):
    return lambda doc: list(map(read, doc))


CELLS = {
    "words": of_tokens(lambda token: token.text),
    "spaces": of_tokens(lambda token: bool(token.whitespace_)),
    "offsets": of_tokens(lambda token: token.idx),
    "lemmas": of_tokens(lambda token: token.lemma_),
    "pos": of_tokens(lambda token: token.pos_),
    "tags": of_tokens(lambda token: token.tag_),
    "morphs": of_tokens(lambda token: str(token.morph)),
    "deps": of_tokens(lambda token: token.dep_),
    "heads": of_tokens(lambda token: token.head.i),
    "sents": lambda doc: [{"start": each.start_char, "end": each.end_char} for each in doc.sents],
    "ents": lambda doc: list(map(described, doc.ents)),
    "spans": lambda doc: [described(x) | {"key": key} for key, group in doc.spans.items() for x in group],
    "cats": lambda doc: approx({label: doc.cats.get(label) for label in "ABC"}, abs=1e-5),
    "vector": lambda doc: approx(doc.vector.tolist(), abs=1e-4),
    "noun_chunks": lambda doc: list(map(described, doc.noun_chunks)),
}


def draw(seed, attempt):
    case, language = draw_case(seed, attempt), list(LANGUAGES)[seed % len(LANGUAGES)]
    words = [*(source.words for source in case.sources), tuple(LANGUAGES[language].split())]
    return case._replace(language=language, sources=[Source(each, is_text=True) for each in words])


def differences(nlp, texts, expected, seed):
    rng = random.Random(seed)
    choices = [None, list(expected), *([column] for column in rng.sample(list(expected), 5))]
    for columns in choices:
        table = to_arrow(nlp, texts, columns=columns, batch_size=100).to_pydict()
        assert columns in (None, list(table))
        for column, cells in table.items():
            if cells != expected[column]:
                yield Difference(column, f"of {columns}:\n{cells}\nand stock has\n{expected[column]}")
        # What a component sets must not be left out by default.
        for column in ("tags", "pos", "deps", "lemmas") if columns is None else ():
            assert column in table or not any(map(any, expected[column]))


def search(seed, device, findings):
    for attempt in range(5):
        stock = Stock(draw(seed, attempt), [Route(100)])
        if not stock.expected:
            continue
        texts, expected = [" ".join(source.words) for source in stock.case.sources], {}
        plain = add_rules(load(stock.case, stock.saved))
        docs = list(plain.pipe(texts, batch_size=100))
        for column in COLUMNS:
            # Stock has no sentences or noun chunks for some pipelines.
            with suppress(ValueError, NotImplementedError):
                expected[column] = list(map(CELLS[column], docs))
        if not any(name.startswith("textcat") for name in plain.pipe_names):
            del expected["cats"]
        found = list(differences(plain, texts, expected, seed))
        activate(device)
        try:
            nlp = accelerate(add_rules(load(stock.case, stock.saved)), host_tensors=stock.case.host_tensors)
            found += differences(nlp, texts, expected, seed)
        finally:
            deactivate()
        if not found or not stock.has_near_tie(Route(100)):
            return findings.add(seed, str(stock.case), found)
    pytest.fail(f"stock fails or has a near tie in every pipeline of seed {seed}")


@pytest.mark.parametrize("seeds", seed_chunks(VARIABLE, 10, 10))
def test_the_cells_are_those_of_stocks_docs(device, seeds, tokenized_in_batches):
    findings = Findings(VARIABLE)
    for seed in seeds:
        search(seed, device, findings)
    findings.fail_if_any()
