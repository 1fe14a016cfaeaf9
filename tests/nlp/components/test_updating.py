"""`nlp.update` reads the caller's own examples where it can, and nobody can tell."""

from collections import Counter

import pytest
from fusion import pipelines as p
from fusion.compare import assert_close, counted, gradients
from spacy.tokens import Doc, Span
from spacy.training import Alignment, Example
from thinc.api import Model, chain

from ops_plugin import accelerate, activate

TAGGING = [p.SHARED[0], p.tagging("tagger", p.LISTENER)]


def learned(nlp, examples, **options):
    losses = nlp.update(examples, sgd=False, **options)
    return losses, {name: gradients(pipe.model) for name, pipe in nlp.pipeline}


def check(device, pipes, work):
    expected = work(p.initialized(p.blank(pipes)))
    activate(device)
    assert_close(work(accelerate(p.initialized(p.blank(pipes)))), expected)


def test_each_column_is_read_once_and_no_doc_is_copied():
    calls = Counter()

    class Watched(Doc):
        def copy(self):
            calls["copy"] += 1
            return super().copy()

        def to_array(self, attributes):
            calls.update(attributes)
            return super().to_array(attributes)

    activate("emulator")
    nlp = accelerate(p.initialized(p.blank([*p.SHARED[:4], *p.SHARED[5:]])))
    (gold,) = p.gold_docs(nlp.vocab, [12])
    nlp.update([Example(Watched(nlp.vocab).from_bytes(nlp.make_doc(gold.text).to_bytes()), gold)])
    assert set(calls.values()) == {1} and "copy" not in calls


def test_the_docs_are_left_as_they_were(device):
    activate(device)
    nlp = accelerate(p.initialized(p.blank([*p.SHARED, p.span_finder(p.LISTENER)])))
    examples = p.examples(nlp)
    before = [(example.x.to_bytes(), example.y.to_bytes()) for example in examples]
    nlp.update(examples)
    nlp.update(examples, annotates=["tok2vec", "tagger"])
    assert [(example.x.to_bytes(), example.y.to_bytes()) for example in examples] == before


def rename_first_words(model, docs, is_train):
    for doc in filter(len, docs):
        doc[0].norm_ = "renamed"
    return docs, lambda d_docs: d_docs


def test_a_layer_that_edits_docs_gets_copies(device):
    def work(nlp):
        model, examples = nlp.get_pipe("tok2vec").model, p.examples(nlp)
        model.layers[0] = chain(Model("renaming", rename_first_words), model.layers[0])
        result = learned(nlp, examples)
        assert examples[0].predicted[0].norm_ != "renamed"
        return result

    check(device, TAGGING, work)


@pytest.mark.parametrize("method", ["update", "get_loss"])
@pytest.mark.parametrize("pipe", [p.tagging("tagger"), p.ensemble(), p.spancat()], ids=lambda pipe: pipe[0])
def test_a_method_of_the_users_is_called_with_copies(device, pipe, method):
    def work(nlp):
        component, examples, seen = nlp.pipeline[0][1], p.examples(nlp), []
        own = getattr(component, method)
        setattr(
            component, method, lambda batch, *a, **k: seen.append(batch[0].predicted) or own(batch, *a, **k)
        )
        result = learned(nlp, examples)
        assert len(seen) == 1 and seen[0] is not examples[0].predicted
        return result

    check(device, [pipe], work)


def test_an_examples_class_and_alignment_do_not_count(device):
    class Unaligned(Example):
        def get_aligned(self, field, as_string=False):
            return [None] * len(self)

    def work(nlp):
        first, second = p.gold_docs(nlp.vocab, [4, 3])
        backwards = Alignment.from_indices([[2], [1], [0]], [[2], [1], [0]])
        return learned(
            nlp, [Unaligned(first.copy(), first), Example(second.copy(), second, alignment=backwards)]
        )

    check(device, TAGGING, work)


@pytest.mark.parametrize("pipe", [p.tagging("tagger"), p.lemmatizer(), p.spancat()], ids=lambda pipe: pipe[0])
def test_a_components_own_update_follows_an_examples_alignment(device, pipe):
    def work(nlp):
        component, (gold,) = nlp.pipeline[0][1], p.gold_docs(nlp.vocab, [7])
        backwards = [[i] for i in reversed(range(len(gold)))]
        example = Example(gold.copy(), gold, alignment=Alignment.from_indices(backwards, backwards))
        return component.update([example]), gradients(component.model)

    check(device, [pipe], work)


@pytest.mark.parametrize("pipe", [p.tagging("tagger"), p.ensemble(), p.spancat()], ids=lambda pipe: pipe[0])
def test_a_components_own_update_calls_the_users_finish_update(device, pipe):
    def work(nlp):
        component, examples, sgd, seen = nlp.pipeline[0][1], p.examples(nlp, [7]), p.optimizer(), []
        component.finish_update = seen.append
        component.update(examples, sgd=sgd)
        assert seen == [sgd] and not sgd.nr_update

    check(device, [pipe], work)


def test_edits_between_epochs_count(device):
    def work(nlp):
        examples = p.examples(nlp)
        results, gold = [learned(nlp, examples)], examples[0].reference
        gold[1].tag_, gold[1].pos_, gold.cats = "CD", "NUM", {"B": 1.0}
        gold.spans["sc"] = [Span(gold, 1, 3, "X")]
        with examples[3].predicted.retokenize() as retokenizer:
            retokenizer.merge(examples[3].predicted[:2])
        results.append(learned(nlp, examples))
        nlp.get_pipe("tagger").cfg["labels"].reverse()
        return [*results, learned(nlp, examples)]

    check(device, p.SHARED, work)


def test_docs_whose_texts_differ_in_case_and_spaces(device):
    def work(nlp):
        texts = [" ".join(token.text for token in doc).upper() for doc in p.gold_docs(nlp.vocab)]
        return learned(nlp, list(map(Example, map(nlp.make_doc, texts), p.gold_docs(nlp.vocab))))

    check(device, p.SHARED, work)


def test_options_and_the_default_optimizer(device):
    def work(nlp):
        given, steps = {"earlier": 1.0}, Counter()
        returned = nlp.update(p.examples(nlp), losses=given, exclude=["senter"])
        assert returned == given and returned is not given and nlp.update([], losses=given) is given
        for name, pipe in nlp.pipeline:
            steps[name] = sum(nlp._optimizer.nr_update[node.id, "W"] for node in pipe.model.walk())
        return returned, dict(steps)

    check(device, [p.tagging("tagger"), p.tagging("senter")], work)


@pytest.mark.parametrize("exclusive", [True, False])
def test_missing_categories(device, exclusive):
    def work(nlp):
        examples = p.examples(nlp)
        examples[0].reference.cats = {"A": True, "unknown": 0}
        examples[2].reference.cats = {}
        result = learned(nlp, examples)
        examples[3].reference.cats = {"A": 0.5}
        with pytest.raises(ValueError, match="E851"):
            nlp.update(examples)
        return result

    check(device, [p.ensemble(exclusive)], work)


@pytest.mark.parametrize("sizes", [[1], [3, 1, 3], [2, 9, 40]])
@pytest.mark.parametrize("factory", ["spancat", "spancat_singlelabel"])
def test_ngrams_of_any_sizes(device, factory, sizes):
    settings = {"suggester": {"@misc": "spacy.ngram_suggester.v1", "sizes": sizes}}
    weight = {} if factory == "spancat" else {"negative_weight": 0.5}
    pipe = p.spancat(factory, **settings, **weight)
    check(device, [pipe], lambda nlp: learned(nlp, p.examples(nlp, (0, 7, 0, 1, 12, 0))))


@pytest.mark.parametrize("pipe", [p.tagging("tagger"), p.ensemble(), p.spancat()], ids=lambda pipe: pipe[0])
def test_a_step_waits_only_for_its_loss(pipe):
    activate("emulator")
    nlp = accelerate(p.initialized(p.blank([pipe])))
    assert counted(lambda: nlp.update(p.examples(nlp), drop=0.1))["waits"] == 1
