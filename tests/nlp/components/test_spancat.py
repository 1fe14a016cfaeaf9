"""The span classifiers give spaCy's spans and scores, for any suggester and any settings."""

import random
from functools import partial
from unittest import mock

import numpy as np
import pytest
from fusion import pipelines as p
from fusion.compare import assert_close, counted
from spacy.pipeline.spancat import build_ngram_suggester, build_preset_spans_suggester
from spacy.tokens import Doc
from thinc.api import NumpyOps, Ragged, chain, concatenate, noop, reduce_first, reduce_mean, reduce_sum

from ops_plugin import accelerate, activate, explain
from ops_plugin.device.emulator.device import emulator
from ops_plugin.nlp.components.span_choice import SpanChoice
from ops_plugin.nlp.tokens.columns import Tokens
from ops_plugin.nlp.tokens.spans import SpanRuns

WORDS = [row[0] for row in p.WORDS]
FACTORIES = "spancat", "spancat_singlelabel"


def draw_docs(vocab, rng, lengths=(0, 1, 2, 7, 20)):
    return [Doc(vocab, rng.choices(WORDS, k=n)) for n in rng.choices(lengths, k=rng.randint(1, 5))]


def groups_of(docs):
    return [
        (
            key,
            group.name,
            [(s.start, s.end, s.label_) for s in group],
            {k: (v.dtype, v) for k, v in group.attrs.items()},
        )
        for doc in docs
        for key, group in doc.spans.items()
    ]


@pytest.mark.parametrize("factory", FACTORIES)
def test_random_scores_give_spacys_spans(ops, factory):
    """The scores have ties, NaNs and the threshold itself."""
    nlp, device, n_spans = p.blank([p.spancat(factory)]), ops._device, 0
    stock = nlp.get_pipe(factory)
    stock.cfg["labels"] = list("XYZ")
    for seed in range(150):
        rng = random.Random(seed)
        most = rng.choice([None, 0, 1, 1, 1, 2, 9])
        threshold = rng.choice([0, 0.3, 0.7, 2, *[None] * (most == 1)])
        stock.cfg.update(threshold=threshold, max_positive=most, allow_overlap=rng.random() < 0.5)
        docs, sizes = draw_docs(nlp.vocab, rng), rng.choice([[1], [3, 1], [2, 2, 30]])
        suggested = build_ngram_suggester(sizes)(docs, ops=NumpyOps())
        if not (n_rows := len(suggested.data)):
            continue
        values = rng.choices([0, 0.3, 0.5, 0.7, 1, np.nan], [9, 3, 3, 3, 3, 1], k=n_rows * stock._n_labels)
        scores = np.float32(values).reshape(n_rows, -1)
        stock.set_annotations(docs, (suggested, scores.copy()))
        expected, offsets = groups_of(docs), Tokens.of(docs).offsets
        n_spans += sum(len(doc.spans["sc"]) for doc in docs)
        for runs in (SpanRuns.of_ngrams(offsets, sizes), SpanRuns.of_spans(offsets, suggested)):
            np.testing.assert_equal(runs.export().data, suggested.data)
            choice = SpanChoice(stock, runs)
            for found in (choice.from_host(scores), choice.from_device(device, device.upload(scores))):
                tokens = Tokens.of([Doc(doc.vocab, [token.text for token in doc]) for doc in docs])
                tokens.write_spans("sc", found)
                np.testing.assert_equal(groups_of(tokens.docs()), expected)
    assert n_spans > 1000


def own_suggester(docs, ops, stray=0):
    """Spans in no order, some of them twice. It also changes a feature of the encoder."""
    rng, spans = random.Random(len(docs)), []
    for doc in docs:
        spans.append([sorted(rng.sample(range(len(doc) + 1), 2)) for _ in range(len(doc))])
        for token in doc[:1]:
            token.norm_ = "dog"
    bounds = np.int32([each for of_doc in spans for each in of_doc]).reshape(-1, 2)
    bounds[:1, 1] += stray
    return Ragged(ops.asarray(bounds), ops.asarray1i(list(map(len, spans))))


SUGGESTERS = {
    "n-grams": build_ngram_suggester([2, 1, 8]),
    "none": build_ngram_suggester([]),
    "a user's": own_suggester,
    "the finder's spans": build_preset_spans_suggester("found"),
    "the docs' spans": build_preset_spans_suggester("given"),
}
REDUCERS = {
    "other poolings": lambda: concatenate(reduce_sum(), reduce_first(), reduce_mean(), reduce_sum()),
    "not only poolings": lambda: concatenate(*[chain(reduce_sum(), noop()) for _ in range(4)]),
}


def build(factory, suggester, reducer=None):
    finder = p.span_finder(p.LISTENER, spans_key="found", max_length=4)
    nlp = p.blank([("tok2vec", {"model": p.encoder()}), finder, p.spancat(factory)])
    component = p.initialized(nlp).get_pipe(factory)
    component.suggester = suggester
    if reducer:
        component.model.get_ref("reducer").layers[0] = REDUCERS[reducer]()
    if factory == "spancat_singlelabel":
        component.cfg["allow_overlap"] = False
    return nlp


def annotate(nlp):
    found = []
    for seed in range(6):
        docs = draw_docs(nlp.vocab, random.Random(seed), (0, 1, 2, 7))
        # A batch with no token at all is left to spaCy.
        docs.append(Doc(nlp.vocab, WORDS[:1]))
        for doc in docs:
            doc.spans["given"] = [doc[i:] for i in range(len(doc))]
        found += groups_of(nlp.pipe(docs))
    return found


@pytest.mark.parametrize(
    ("factory", "suggester", "reducer"),
    [
        *[("spancat", name, None) for name in SUGGESTERS],
        ("spancat_singlelabel", "a user's", None),
        *[("spancat", "n-grams", name) for name in REDUCERS],
    ],
)
def test_suggesters_and_reducers(device, factory, suggester, reducer):
    expected = annotate(build(factory, SUGGESTERS[suggester], reducer))
    assert any(spans for key, _, spans, _ in expected if key == "sc") == (suggester != "none")
    activate(device)
    nlp = accelerate(build(factory, SUGGESTERS[suggester], reducer))
    with mock.patch("spacy.pipeline.SpanCategorizer.set_annotations", side_effect=AssertionError):
        assert_close(annotate(nlp), expected)
    assert ("its suggester takes docs" in explain(nlp)) == (suggester in ("a user's", "none"))


def test_a_span_that_leaves_its_doc_gets_spacys_error(device):
    activate(device)
    nlp = accelerate(build("spancat", partial(own_suggester, stray=3)))
    nlp.get_pipe("spancat").cfg["threshold"] = 0
    with pytest.raises(IndexError, match="E035"):
        list(nlp.pipe(["the dog", "the cats walked in Oslo"]))


def test_a_change_of_sizes_reaches_a_replay(device):
    def run(nlp):
        sizes, found = [1], []
        nlp.get_pipe("spancat").suggester = build_ngram_suggester(sizes)
        for size in (1, 1, 1, 2, 2, 2):
            sizes[0] = size
            found += groups_of([nlp("the cats walked in Oslo")])
        return found

    expected = run(build("spancat", None))
    activate(device)
    assert_close(run(accelerate(build("spancat", None))), expected)


@pytest.mark.parametrize("factory", FACTORIES)
def test_what_crosses_to_the_device_does_not_grow_with_the_ngrams(factory):
    activate("emulator")
    nlp = accelerate(p.initialized(p.blank([p.spancat(factory)])))
    component, device, found = nlp.get_pipe(factory), emulator(), []
    component.cfg["threshold"] = 2
    for sizes in ([1], [1, 2, 3, 4]):
        component.suggester = build_ngram_suggester(sizes)
        component._recordings.clear()
        with mock.patch.object(device, "upload", wraps=device.upload) as upload:
            counts = counted(lambda: nlp(Doc(nlp.vocab, WORDS * 20)))
        found.append((counts["launches"], sum(call.args[0].nbytes for call in upload.call_args_list)))
        assert counts["waits"] <= 2 and not counts["stray_launches"]
    assert found[1][0] == found[0][0] and found[1][1] - found[0][1] < 100
