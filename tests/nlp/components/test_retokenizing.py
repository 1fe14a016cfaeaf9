"""Each token keeps its own vector when tokens are merged or split between a tok2vec and its listeners."""

import numpy as np
import pytest
from fusion import pipelines as p
from fusion.compare import assert_close, gradients, host
from spacy.language import Language
from spacy.training import Example

from ops_plugin import accelerate, activate

TEXTS = [
    "the dog walked to https://example.com/a/very/long/address in Oslo",
    "the cats sings",
    "unpronounceable cats walked incomprehensibly in Oslo",
    "42 cats walked in the Oslo",
]
DECODERS = [(kind, {"model": {"tok2vec": p.LISTENER, "hidden_width": 16}}) for kind in ("parser", "ner")]
SPLIT = "token_splitter", {"min_length": 12, "split_length": 5}
MERGE = "tests_merge_pairs", {}


@Language.component(MERGE[0])
def merge_pairs(doc):
    with doc.retokenize() as retokenizer:
        for start in range(0, len(doc) - 1, 3):
            retokenizer.merge(doc[start : start + 2])
    return doc


@Language.component("tests_drop_spare_rows")
def drop_spare_rows(doc):
    """With this, stock is right in a batch too."""
    doc.tensor = doc.tensor[: len(doc)]
    return doc


def ready(changes, listeners=(*p.SHARED[1:], *DECODERS)):
    nlp = p.blank([p.SHARED[0], *listeners])
    for name in {"parser", "ner"} & set(nlp.pipe_names):
        nlp.get_pipe(name).add_label("X")
    p.initialized(nlp)
    for place, (factory, config) in enumerate(changes, 1):
        nlp.add_pipe(factory, config=config, before=place)
    for _, pipe in nlp.pipeline:
        getattr(getattr(pipe, "model", None), "attrs", {}).get("unseen_classes", set()).clear()
    return nlp


def annotations(doc):
    columns = doc.to_array(["ORTH", "HEAD", "DEP", "ENT_IOB", "ENT_TYPE"]).tolist()
    return columns, p.annotations(doc)[:-1], host(doc.tensor)[: len(doc)]


@pytest.mark.parametrize("host_tensors", [False, True])
@pytest.mark.parametrize(
    "changes", [[SPLIT], [MERGE], [SPLIT, MERGE]], ids=["split", "merge", "split and merge"]
)
def test_each_token_has_its_own_vector(device, changes, host_tensors):
    expected = [annotations(doc) for doc in ready([*changes, ("tests_drop_spare_rows", {})]).pipe(TEXTS)]
    activate(device)
    nlp = accelerate(ready(changes), host_tensors=host_tensors)
    # Small batches are replayed once they have come a few times.
    for _ in range(3):
        assert_close([annotations(doc) for doc in nlp.pipe(TEXTS)], expected)
    assert_close([annotations(nlp(text)) for text in TEXTS], expected)


def test_merging_copies_no_tensor_onto_itself(device):
    activate(device)
    nlp = accelerate(ready([], []))
    doc = nlp(TEXTS[0])
    tensor, before = doc.tensor, host(doc.tensor).copy()
    with doc.retokenize() as retokenizer:
        retokenizer.merge(doc[:2])
    np.testing.assert_array_equal(host(doc.tensor), before[1:])
    np.testing.assert_array_equal(host(tensor), before)


def test_training_on_the_tensors_of_a_frozen_tok2vec(device):
    def learn(nlp):
        docs = list(nlp.pipe(TEXTS, disable=["tagger"]))
        examples = [Example.from_dict(doc, {"tags": ["NN"] * len(doc)}) for doc in docs]
        return nlp.get_pipe("tagger").update(examples), gradients(nlp.get_pipe("tagger").model)

    expected = learn(ready([SPLIT, ("tests_drop_spare_rows", {})], p.SHARED[1:2]))
    activate(device)
    assert_close(learn(accelerate(ready([SPLIT], p.SHARED[1:2]))), expected)


def test_a_tensor_with_too_few_rows_is_refused(device):
    activate(device)
    nlp = accelerate(ready([], p.SHARED[1:2]))
    docs = list(nlp.pipe(TEXTS, disable=["tagger"]))
    docs[1].tensor = docs[1].tensor[:2]
    with pytest.raises(ValueError, match="3 tokens, but its tensor has only 2 rows"):
        list(nlp.get_pipe("tagger").pipe(docs))
