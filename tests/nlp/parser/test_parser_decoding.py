"""The kernel gives exactly spaCy's annotations."""

import numpy as np
import pytest
from parsing import Spec, accelerated, both, check, oracle, pipe_all, plain_docs
from spacy.tokens import Doc, Span

from ops_plugin.fusion.steps import blocks
from ops_plugin.ops.fused import decode

LENGTHS = (0, 1, 2, 3, 4, 5, 6, 30, 0, 50, 70, *[8] * 12)


def with_boundaries(nlp):
    rng, docs = np.random.default_rng(1), plain_docs(nlp, LENGTHS)
    for doc in docs:
        doc.from_array("SENT_START", rng.choice([-1, 0, 1], len(doc), p=[0.3, 0.55, 0.15]).astype("uint64"))
    return docs


def single_sentences(nlp):
    docs = plain_docs(nlp, [6, 9, 12] * 20)
    return [
        doc.from_array("SENT_START", np.array([1] + [-1] * (len(doc) - 1)).astype("uint64")) for doc in docs
    ]


def with_entities(nlp, labels=("A", "B-C")):
    rng, docs = np.random.default_rng(2), with_boundaries(nlp)
    for doc in docs:
        spans, end = {name: [] for name in (*labels, "blocked", "outside")}, 0
        while (start := end + int(rng.integers(5))) < len(doc):
            end, name = min(start + int(rng.integers(1, 5)), len(doc)), str(rng.choice(list(spans)))
            spans[name].append(Span(doc, start, end, name, kb_id=f"kb{start}", span_id=f"id{start}"))
        entities = [span for label in labels for span in spans[label]]
        doc.set_ents(entities, blocked=spans["blocked"], outside=spans["outside"], default="unmodified")
    return docs


def with_new_labels(nlp):
    return with_entities(nlp, ("A", "NEW", "NEWER"))


def with_inconsistent_entities(nlp):
    """Many short docs, since spaCy gives up on the rest of a doc where no move is valid."""
    rng, docs = np.random.default_rng(3), plain_docs(nlp, [1, 2, 3, 4, 5, 6, 7, 8] * 40)
    ids = np.array([0, nlp.vocab.strings.add("A"), nlp.vocab.strings.add("B-C")], "uint64")
    for doc in docs:
        iob = rng.choice(4, len(doc), p=[0.4, 0.35, 0.1, 0.15]).astype("uint64")
        columns = [iob, rng.choice(ids, len(doc), p=[0.1, 0.6, 0.3]), *rng.choice(ids, (2, len(doc)))]
        doc.from_array(["ENT_IOB", "ENT_TYPE", "ENT_KB_ID", "ENT_ID"], np.array(columns).T)
    return docs


def with_parses(nlp, dep="old"):
    docs = []
    for doc in plain_docs(nlp, LENGTHS[1:]):
        heads = [i - 1 if i % 7 else i for i in range(len(doc))]
        deps = ["ROOT" if i == head else dep for i, head in enumerate(heads)]
        docs.append(Doc(nlp.vocab, [token.text for token in doc], heads=heads, deps=deps))
    return docs


def with_lifted_parses(nlp):
    """Each token is a sentence, so the parser makes no arcs and the old labels stay."""
    docs = with_parses(nlp, "old||old")
    return [doc.from_array("SENT_START", np.ones(len(doc), "uint64")) for doc in docs]


def short_docs(nlp):
    return plain_docs(nlp, [3, 1, 2, 5, 4] * 10)


def pipe_in_larger_batches(nlp, docs):
    return [doc for i in range(0, len(docs), 12) for doc in nlp.pipe(docs[i : i + 12], batch_size=48)]


def only_empty(nlp):
    return plain_docs(nlp, (0, 0))


def call_each(nlp, docs):
    return [nlp(doc) for doc in docs]


def after_ruler(nlp, docs):
    if not nlp.has_pipe("entity_ruler"):
        patterns = [("A", "a"), ("RULED", "b"), ("B-C", "cd"), ("RULED", "ef")]
        nlp.add_pipe("entity_ruler", first=True).add_patterns(
            [
                {"label": label, "id": words, "pattern": [{"ORTH": words[0]}, *[{}] * (len(words) - 1)]}
                for label, words in patterns
            ]
        )
    return pipe_all(nlp, docs)


def after_adding_labels(nlp, docs):
    pipe = nlp.pipeline[-1][1]
    pipe_all(nlp, plain_docs(nlp, [3]))
    if pipe.add_label("LATE"):
        # As if training had seen the first new class. After B-LATE, every valid move is then unseen.
        unseen = pipe.model.attrs["unseen_classes"]
        unseen.remove(min(unseen))
    return pipe_all(nlp, docs)


@pytest.fixture
def small_pieces(monkeypatch):
    def cut(table_bytes, look_back):
        monkeypatch.setattr(decode, "TABLE_BYTES", table_bytes)
        monkeypatch.setattr(decode, "LOOK_BACK", look_back)

    return cut


@pytest.mark.parametrize("extra", [False, True])
@pytest.mark.parametrize("favoured", ["", "S", "SD", "R", "RD", "SRD", "B"])
@pytest.mark.parametrize("make_docs", [plain_docs, with_boundaries])
def test_arcs(ops, make_docs, favoured, extra):
    check(ops, Spec("parser", favoured=favoured, extra=extra), make_docs)


@pytest.mark.parametrize(
    "favoured, extra", [("", False), ("BI", False), ("BI", True), ("LU", True), ("O", False)]
)
@pytest.mark.parametrize("make_docs", [with_boundaries, with_entities, with_inconsistent_entities])
def test_entities(ops, make_docs, favoured, extra):
    check(ops, Spec("ner", favoured=favoured, extra=extra), make_docs)


@pytest.mark.parametrize("kind", both)
@pytest.mark.parametrize(
    "shape",
    [
        {"hidden": 7, "pieces": 1},
        {"hidden": 130, "pieces": 3, "extra": True},
        {"upper": False, "pieces": 1},
        {"upper": False, "pieces": 2},
        {"encoder": "listener"},
    ],
    ids=str,
)
def test_models(ops, kind, shape):
    check(ops, Spec(kind, **shape))


def test_more_classes_than_threads(ops):
    docs = check(ops, Spec("parser", labels=tuple(f"label{i}" for i in range(150)), favoured="SD"))
    assert len({token.dep for doc in docs for token in doc}) > 10


@pytest.mark.parametrize("kind", both)
@pytest.mark.parametrize("encoder", ["mish", "unknown"])
def test_sub_batches_are_kept_where_neighbours_matter(ops, kind, encoder):
    spec = Spec(kind, encoder=encoder)
    assert oracle(spec, short_docs) != oracle(spec, short_docs, pipe_in_larger_batches)
    check(ops, spec, short_docs)


@pytest.mark.parametrize("kind", both)
@pytest.mark.parametrize("make_docs", [with_entities, only_empty])
@pytest.mark.parametrize("annotate", [call_each, pipe_all])
def test_calls_and_empty_docs(ops, kind, make_docs, annotate):
    check(ops, Spec(kind), make_docs, annotate)


@pytest.mark.parametrize("make_docs", [with_parses, with_lifted_parses])
def test_docs_that_have_a_parse(ops, make_docs):
    docs = check(ops, Spec("parser"), make_docs)
    assert "old" in {token.dep_ for doc in docs for token in doc}


def test_deprojectivization(ops):
    docs = check(
        ops, Spec("parser", labels=("dep", "a", "lifted||a", "lifted||dep"), favoured="SLR"), with_boundaries
    )
    assert "lifted" in {token.dep_ for doc in docs for token in doc}


@pytest.mark.parametrize("learn_tokens", [False, True])
def test_subtokens(ops, learn_tokens):
    docs = check(
        ops,
        Spec("parser", labels=("dep", "subtok"), favoured="LR", settings=(("learn_tokens", learn_tokens),)),
    )
    assert any(len(token.text) > 1 for doc in docs for token in doc) == learn_tokens


@pytest.mark.parametrize("favoured", ["S", "SD", "SL", "SLD"])
def test_giving_up_where_no_move_is_valid(ops, favoured):
    check(ops, Spec("parser", labels=("subtok",), favoured=favoured), single_sentences)


def test_entity_ruler(ops):
    docs = check(ops, Spec("ner"), with_boundaries, after_ruler)
    assert {("RULED", "ef"), ("A", "a"), ("A", "")} <= {(e.label_, e.id_) for doc in docs for e in doc.ents}


@pytest.mark.parametrize("upper", [True, False])
def test_new_preset_labels(ops, upper):
    docs = check(ops, Spec("ner", upper=upper), with_new_labels)
    assert {"NEW", "NEWER"} <= {entity.label_ for doc in docs for entity in doc.ents}


@pytest.mark.parametrize("spec", [Spec("parser"), Spec("ner"), Spec("parser", upper=False)], ids=str)
def test_labels_added_later_and_unseen_classes(ops, spec):
    check(ops, spec, plain_docs, after_adding_labels)


CUT_CASES = [
    (Spec("parser", favoured="S", extra=True), with_boundaries),
    (Spec("parser", favoured="R"), plain_docs),
    (Spec("ner", favoured="BI", extra=True), with_entities),
    (Spec("ner"), with_inconsistent_entities),
]


@pytest.mark.parametrize("spec, make_docs", CUT_CASES)
@pytest.mark.parametrize("table_bytes, look_back", [(1, 0), (12_000, 2)])
def test_where_the_table_is_cut_changes_nothing(ops, small_pieces, spec, make_docs, table_bytes, look_back):
    small_pieces(table_bytes, look_back)
    check(ops, spec, make_docs)


@pytest.mark.parametrize(
    "spec, make_docs", [*CUT_CASES, (Spec("parser", hidden=130, pieces=3, extra=True), plain_docs)]
)
def test_order_of_threads_changes_nothing(emulator_ops, monkeypatch, small_pieces, spec, make_docs):
    monkeypatch.setattr(emulator_ops._device, "reverse", True)
    small_pieces(12_000, 2)
    check(emulator_ops, spec, make_docs)


def one_long_doc(nlp):
    return plain_docs(nlp, [1500])


@pytest.mark.parametrize(
    "spec", [Spec("parser"), Spec("ner", encoder="mish"), Spec("ner", encoder="listener")]
)
def test_long_text_is_worked_in_pieces(ops, monkeypatch, small_pieces, spec):
    small_pieces(50_000, 8)
    monkeypatch.setattr(blocks, "SLAB_BYTES", 50_000)
    sizes = []

    def recording(allocate):
        def record(shape, dtype):
            array = allocate(shape, dtype)
            sizes.append(array.nbytes)
            return array

        return record

    for name in ("empty", "zeros"):
        monkeypatch.setattr(ops._device, name, recording(getattr(ops._device, name)))
    check(ops, spec, one_long_doc)
    # One vector per token. The table, and each of the encoder's temporaries, has at least three.
    assert max(sizes) == 1500 * spec.hidden * 4


@pytest.mark.parametrize("kind", both)
def test_device_calls_do_not_grow_with_docs_or_steps(emulator_ops, kind):
    counts, seen = emulator_ops._device.counts, []
    with accelerated(emulator_ops, Spec(kind)) as nlp:
        # Both batches are too large for the small products, which add their bias without a launch.
        for lengths in ([30] * 40, [45] * 80):
            counts.clear()
            list(nlp.pipe(plain_docs(nlp, lengths), batch_size=80))
            seen.append(dict(counts))
    assert seen[0] == seen[1]
    assert seen[0]["waits"] == 1
