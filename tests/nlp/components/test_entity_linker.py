"""The entity linker gives spaCy's links, calls and errors, and leaves `random` where spaCy does."""

import random
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pytest
from fusion import pipelines as p
from fusion.compare import counted, noise
from spacy.kb import InMemoryLookupKB, KnowledgeBase
from spacy.tokens import Doc, Span
from thinc.api import get_current_ops

from ops_plugin import accelerate, activate, explain
from ops_plugin.nlp.components.entity_linker import candidates, linker
from ops_plugin.nlp.independence import why_docs_may_mix

WORDS, WIDTH = [row[0] for row in p.WORDS], 6
MISH = p.encoder() | {"encode": p.layer("MishWindowEncoder.v2", width=8, window_size=1, depth=1)}
ENCODERS = {
    "its own": p.encoder(),
    "a listener": p.LISTENER,
    "what cutting changes": p.encoder(p.hash_embed(attrs=["ENT_TYPE", "DEP", "NORM"])),
}


def knowledge_base(vocab):
    """Q0 and Q1 are twins, so only the shuffle decides between them. Q2 scores NaN."""
    kb, rng = InMemoryLookupKB(vocab, WIDTH), random.Random(0)
    vectors = noise(12, WIDTH)
    vectors[1], vectors[2] = vectors[0], 0
    for number, vector in enumerate(vectors.tolist()):
        kb.add_entity(f"Q{number}", 1, vector)
    kb.add_alias(WORDS[0], ["Q0", "Q1"], [0.4, 0.4])
    for name in [*WORDS[2:], *(f"{first} {second}" for first in WORDS for second in WORDS)]:
        ids = [f"Q{number}" for number in rng.sample(range(1, 12), rng.choice([1, 2, 4, 6]))]
        kb.add_alias(name, ids, [rng.random() / len(ids) for _ in ids])
    return kb


def build(tok2vec=None):
    shared = [("tok2vec", {"model": p.encoder()})] if tok2vec is p.LISTENER else []
    model = p.layer("EntityLinker.v2", tok2vec=tok2vec or p.encoder())
    nlp = p.blank([*shared, ("entity_linker", {"model": model, "entity_vector_length": WIDTH})])
    nlp.get_pipe("entity_linker").set_kb(knowledge_base)
    return p.initialized(nlp)


def draw_doc(vocab, rng, n_tokens):
    """Entities may cross sentences, and sentences may disagree with the parse."""
    starts = [i == 0 or rng.random() < 0.3 for i in range(n_tokens)]
    doc = Doc(vocab, rng.choices(WORDS, k=n_tokens), sent_starts=starts)
    kind = rng.choice(["sentences", "parse", "another parse"]) if n_tokens else "sentences"
    if kind != "sentences":
        heads = [root for each in doc.sents for root in [rng.choice(each).i] * len(each)]
        doc = Doc(vocab, [token.text for token in doc], heads=heads, deps=rng.choices("ab", k=n_tokens))
    if kind == "another parse":
        doc.from_array("SENT_START", np.int64(rng.choices([1, -1, -1], k=n_tokens)).view("uint64"))
    firsts = [i for i in range(0, n_tokens - 1, 2) if rng.random() < 0.6]
    doc.ents = [
        Span(doc, i, i + rng.choice([1, 2]), rng.choice("AB"), kb_id=rng.choice(["", "old"])) for i in firsts
    ]
    return doc


def outcome(nlp, docs, calls=()):
    random.seed(0)
    try:
        found = [[token.ent_kb_id_ for token in doc] for doc in nlp.pipe(docs)]
    except Exception as error:
        found = type(error), str(error)
    return found, list(calls), random.random()


def watch(component):
    """Gives a list that gains an item for each question to the knowledge base."""
    calls = []

    def get_candidates(kb, span):
        calls.append((span.start, span.end, span.doc.text))
        return iter(kb.get_candidates(span))

    def get_candidates_batch(kb, spans):
        calls.append(len(spans))
        return (get_candidates(kb, span) for span in spans)

    component.get_candidates, component.get_candidates_batch = get_candidates, get_candidates_batch
    return calls


def outcomes_of_random_settings(nlp, n_seeds):
    component, found = nlp.get_pipe("entity_linker"), []
    for seed in range(n_seeds):
        rng = random.Random(seed)
        component.n_sents, component.threshold = rng.choice([0, 0, 1, 3]), rng.choice([None, None, 0.3])
        component.incl_prior, component.incl_context = rng.random() < 0.7, rng.random() < 0.85
        component.candidates_batch_size = rng.choice([1, 1, 3])
        component.labels_discard, component.cfg["overwrite"] = rng.choice([[], [], ["B"]]), rng.random() < 0.7
        docs = [draw_doc(nlp.vocab, rng, n) for n in (*rng.choices([0, 1, 2, 9, 20], k=3), 5)]
        found.append(outcome(nlp, docs, watch(component)))
    return found


@pytest.mark.filterwarnings("ignore:invalid value encountered in divide")
@pytest.mark.parametrize("encoder", ENCODERS)
def test_random_docs_and_settings_give_spacys_links(device, encoder):
    expected = outcomes_of_random_settings(build(ENCODERS[encoder]), 40)
    links = {link for found, *_ in expected if type(found) is list for doc in found for link in doc}
    assert links > {"", "old", "NIL", "Q0", "Q1", "Q2"}
    activate(device)
    nlp = accelerate(build(ENCODERS[encoder]))
    with mock.patch("spacy.pipeline.EntityLinker.predict", side_effect=AssertionError):
        assert outcomes_of_random_settings(nlp, 40) == expected
        with (
            mock.patch.object(linker, "_TOKENS_IN_A_PASS", 1),
            mock.patch.object(candidates, "_MOST_WAITING", 5),
        ):
            assert outcomes_of_random_settings(nlp, 10) == expected[:10]


def sample(nlp, n_docs=3):
    return [draw_doc(nlp.vocab, random.Random(seed), 12) for seed in range(n_docs)]


@pytest.mark.parametrize("encoder", ENCODERS)
def test_launches_and_waits_do_not_grow_with_the_entities(encoder):
    activate("emulator")
    nlp = accelerate(build(ENCODERS[encoder]))
    few, many = (counted(lambda n=n: list(nlp.pipe(sample(nlp, n)))) for n in (3, 30))
    assert few["waits"] == many["waits"] == 1 and few["stray_launches"] == many["stray_launches"] == 0
    assert 0 < many["launches"] <= few["launches"]


class OwnKnowledgeBase(KnowledgeBase):
    """Its candidates are not of spaCy's class, and their vectors are on the current backend."""

    def get_candidates(self, mention):
        for number, vector in enumerate(noise(3, self.entity_vector_length, seed=len(mention.text))):
            yield SimpleNamespace(
                entity_=f"E{number}", prior_prob=0.1, entity_vector=get_current_ops().asarray(vector)
            )


def own_knowledge_base(nlp, docs):
    nlp.get_pipe("entity_linker").kb = OwnKnowledgeBase(nlp.vocab, WIDTH)


def empty_knowledge_base(nlp, docs):
    nlp.get_pipe("entity_linker").kb = InMemoryLookupKB(nlp.vocab, WIDTH)


def no_sentences(nlp, docs):
    docs[1] = Doc(nlp.vocab, WORDS)


def own_sentences(nlp, docs):
    docs[1].user_hooks["sents"] = lambda doc: [doc[:]]


def failing_look_up(nlp, docs):
    component = nlp.get_pipe("entity_linker")
    look_up = component.get_candidates
    component.get_candidates = lambda kb, span: look_up(kb, span) if span.doc is not docs[2] else 1 / 0


@pytest.mark.filterwarnings("ignore:invalid value encountered in divide")
@pytest.mark.parametrize(
    ("change", "error"),
    [
        (own_knowledge_base, None),
        (own_sentences, None),
        (empty_knowledge_base, ValueError),
        (no_sentences, ValueError),
        (failing_look_up, ZeroDivisionError),
    ],
)
def test_what_is_unusual_goes_as_in_spacy(device, change, error):
    def run(nlp):
        docs, calls = sample(nlp), watch(nlp.get_pipe("entity_linker"))
        change(nlp, docs)
        return outcome(nlp, docs, calls)

    expected = run(build())
    assert expected[0][0] is error if error else type(expected[0]) is list
    activate(device)
    assert run(accelerate(build())) == expected


def test_vectors_of_another_width_are_refused(device):
    activate(device)
    nlp = accelerate(build())
    nlp.get_pipe("entity_linker").kb = OwnKnowledgeBase(nlp.vocab, 1)
    with pytest.raises(ValueError, match=r"vectors have shape \(1,\), but .* \(6,\)"):
        nlp(sample(nlp)[0])


@pytest.mark.filterwarnings("ignore:invalid value encountered in divide")
def test_an_encoder_that_would_mix_contexts_gets_them_one_by_one(device):
    expected = outcome(stock := build(MISH), sample(stock))
    activate(device)
    nlp = accelerate(build(MISH))
    assert "its own methods, since its model is not known to keep the contexts" in explain(nlp)
    assert why_docs_may_mix(nlp.get_pipe("entity_linker")) is None
    assert outcome(nlp, sample(nlp)) == expected
    assert "encodes all the contexts of a batch together" in explain(accelerate(build()))
