"""Components that listen to a transformer, of either package, get what they get on stock."""

import pytest
import spacy
from against_stock import (
    accelerated,
    activated,
    assert_same_bits,
    check,
    contents,
    floats,
    on_stock,
    packed_only,
    piped,
)
from fusion.compare import assert_close, host
from fusion.pipelines import layer
from spacy.language import Language
from spacy_curated_transformers.models.output import DocTransformerOutput
from spacy_transformers.data_classes import TransformerData
from thinc.api import Model, Ragged, reduce_sum
from tiny_checkpoints import DEPTH
from tiny_pipelines import (
    PACKAGES,
    alone,
    curated,
    curated_listener,
    examples,
    tagger,
    tagging,
    transitions,
    weighting_listener,
    whole,
)
from tiny_vocabularies import TEXTS, plain_texts
from transformers.utils import ModelOutput

import ops_plugin

each_package = pytest.mark.parametrize("package", PACKAGES)


@spacy.registry.layers("tests.reduce_squares.v1")
def reduce_squares():
    def forward(model, X, is_train):
        return model.layers[0](Ragged(X.dataXd * X.dataXd, X.lengths), is_train)

    return Model("reduce_squares", forward, layers=[reduce_sum()])


@Language.component("tests_edit_trf_data")
def edit(doc):
    data = doc._.trf_data
    rows = data.all_outputs[-1].data if isinstance(data, DocTransformerOutput) else data.tensors[0]
    rows *= -1
    return doc


@Language.component("tests_replace_trf_data")
def replace(doc):
    data = doc._.trf_data
    if isinstance(data, DocTransformerOutput):
        layers = [Ragged(-layer.dataXd, layer.lengths) for layer in data.all_outputs]
        doc._.trf_data = DocTransformerOutput(all_outputs=layers, last_layer_only=True)
    else:
        output = ModelOutput(last_hidden_state=-data.tensors[0])
        doc._.trf_data = TransformerData(data.wordpieces, output, data.align)
    return doc


def piped_and_called(nlp):
    return piped()(nlp), [contents(nlp(TEXTS[0])) for _ in range(3)]


def with_scores(texts=TEXTS):
    """Tags alone would hide a small error in a listener."""

    def work(nlp):
        docs = list(nlp.pipe(texts))
        taggers = [component for name, component in nlp.pipeline if name.startswith("tagger")]
        scores = [list(map(floats, component.model.predict(docs))) for component in taggers]
        return list(map(contents, docs)), scores

    return work


@each_package
def test_whole_pipelines(ops, package):
    docs = check(ops, whole(package), piped(batch_size=3))
    columns = list(zip(*(row for doc in docs for row in doc["annotations"]), strict=True))
    assert all(len(set(column)) > 1 for column in columns)


@each_package
def test_repeated_calls_give_the_same_bits_and_leave_earlier_docs_alone(ops, package):
    texts = [*plain_texts(5, 5, 6), TEXTS[3]]
    expected = on_stock(whole(package), piped(texts, batch_size=1))
    with accelerated(ops, whole(package)) as nlp, packed_only():
        docs, at_first = [], []
        for text in texts * 3:
            docs.append(nlp(text))
            at_first.append(contents(docs[-1]))
        assert_close(at_first[: len(texts)], expected)
        assert_same_bits(at_first, at_first[: len(texts)] * 3)
        assert_same_bits(list(map(contents, docs)), at_first)


@each_package
@pytest.mark.parametrize("meddler", ["tests_edit_trf_data", "tests_replace_trf_data"])
def test_a_component_may_change_trf_data_between_listeners(ops, package, meddler):
    def work(nlp):
        before = piped()(nlp)
        nlp.add_pipe(meddler, before="parser")
        return before, *piped_and_called(nlp)

    before, after, _ = check(ops, whole(package), work)
    assert before[1]["annotations"] != after[1]["annotations"]


@each_package
def test_listeners_that_share_a_replay_see_each_others_annotations(ops, package):
    with activated(ops, alone(package)) as nlp:
        # The second adds a feature to the first one's, and the third has nothing left to fill in.
        for name, settings in ("A", {}), ("B", {"extend": True}), ("C", {"overwrite": False}):
            model = layer("Tagger.v2", tok2vec=PACKAGES[package][1]())
            component = nlp.add_pipe("morphologizer", name, config={"model": model, **settings})
            labels = {"morph": {f"{name}=1": f"{name}=1"}, "pos": {f"{name}=1": 0}}
            component.initialize(lambda: examples(nlp, TEXTS[:1]), nlp=nlp, labels=labels)
        ops_plugin.accelerate(nlp)
        assert [str(nlp(TEXTS[0])[0].morph) for _ in range(3)] == ["A=1|B=1"] * 3


@each_package
def test_trf_data_may_be_edited_between_calls_of_components(ops, package):
    def work(nlp):
        transformer, tags = nlp.get_pipe("transformer"), nlp.get_pipe("tagger")
        docs = list(tags.pipe(transformer.pipe(map(nlp.make_doc, TEXTS))))
        edit(docs[1])
        return [list(map(floats, tags.model.predict(each))) for each in (docs, docs[::-1], docs[1:3])]

    check(ops, tagging(package), work)


@each_package
def test_two_transformers(ops, package):
    transformer, listener = PACKAGES[package]
    first = [curated("Bert"), tagger(curated_listener(upstream="transformer"))]
    second = [transformer(name="second"), transitions("parser", listener(upstream="second"))]
    check(ops, first + second, piped_and_called)


@each_package
def test_other_poolings(ops, package):
    """Each listener has its own, so none may take another's result. Max needs a piece for every token."""
    transformer, listener = PACKAGES[package]
    names = ["reduce_mean", "reduce_max", "reduce_sum", "reduce_first", "reduce_last", "tests.reduce_squares"]
    taggers = [
        tagger(listener(pooling={"@layers": f"{name}.v1"}), f"tagger{i}") for i, name in enumerate(names)
    ]
    check(ops, [transformer(), *taggers], with_scores([TEXTS[0], *TEXTS[2:]]))


def test_scalar_weighting_listener(ops):
    check(ops, [curated(pipe={"all_layer_outputs": True}), tagger(weighting_listener())], with_scores())


def test_transformer_layers_listener(ops):
    def pooled(nlp, prepare=lambda listener: listener):
        listener = spacy.registry.resolve({"it": curated_listener("TransformerLayers", layers=DEPTH)})["it"]
        return host(prepare(listener).predict(list(nlp.pipe(TEXTS))))

    pipes = [curated(pipe={"all_layer_outputs": True})]
    expected = on_stock(pipes, pooled)
    with accelerated(ops, pipes) as nlp, packed_only():
        assert_close(pooled(nlp, ops_plugin.accelerate), expected)


@each_package
def test_listeners_give_zeros_when_the_transformer_is_disabled(ops, package):
    def work(nlp):
        with_it = piped_and_called(nlp)
        with nlp.select_pipes(disable="transformer"):
            return with_it, *piped_and_called(nlp)

    _, docs, _ = check(ops, whole(package), work)
    assert [doc["trf_data"] for doc in docs] == [None] * len(TEXTS)


@each_package
@pytest.mark.parametrize("order", ["before", "after", "between"])
def test_replace_listeners(ops, package, order):
    def detach(nlp):
        nlp.replace_listeners("transformer", "tagger", ["model.tok2vec"])
        nlp.remove_pipe("transformer")
        return nlp

    expected = on_stock(tagging(package), lambda nlp: with_scores()(detach(nlp)))
    with activated(ops, tagging(package)) as nlp:
        if order != "before":
            piped_and_called(ops_plugin.accelerate(nlp))
        detach(nlp)
        if order == "after":
            # The copy is new to the plugin, so either encoder may run.
            assert_close(with_scores()(nlp), expected)
        else:
            with packed_only():
                assert_close(with_scores()(ops_plugin.accelerate(nlp)), expected)
