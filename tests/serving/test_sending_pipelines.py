"""spaCy's objects keep what spaCy's own pickle leaves out.

Between them, these tests and those of sending docs use every name in `private_state`.
"""

import importlib
import inspect
import pickle
import random
import re
import threading
from copy import deepcopy

import numpy
import pytest
import spacy
import srsly
from sending import sent, whole
from spacy.kb import InMemoryLookupKB, KnowledgeBase
from spacy.lang.vi import VietnameseTokenizer
from spacy.matcher import DependencyMatcher, Matcher, PhraseMatcher
from spacy.tokenizer import Tokenizer
from spacy.tokens import Doc
from spacy.training import Example
from spacy.util import SimpleFrozenDict, SimpleFrozenList, ignore_error
from spacy.vectors import Vectors
from spacy.vocab import Vocab

from ops_plugin import accelerate, restore
from ops_plugin.serving.workers.pickling import dumps, loads
from ops_plugin.upstream import private_state


@pytest.fixture
def nlp():
    return spacy.blank("en")


@pytest.fixture(params=["sent", "pickle", "cloudpickle", "deepcopy"])
def copied(request, nlp):
    """Copies the accelerated `nlp`, or an object that one of its components holds."""
    ways = {
        "sent": sent,
        "pickle": lambda value: pickle.loads(pickle.dumps(value)),
        "cloudpickle": lambda value: pickle.loads(srsly.pickle_dumps(value)),
        "deepcopy": deepcopy,
    }
    holder = nlp.add_pipe("sentencizer")

    def copied(value):
        holder.held = value
        return ways[request.param](accelerate(nlp)).get_pipe("sentencizer").held

    return copied


def test_the_empty_analysis_is_kept(nlp, copied):
    nlp.add_pipe("attribute_ruler").add([[{"ORTH": "in"}]], {"MORPH": "_"})
    assert [token.has_morph() for token in copied(nlp)("in it")] == [True, False]


def test_what_is_copied_beside_a_pipeline_still_shares_its_parts(nlp, copied):
    matcher, copy = copied((Matcher(nlp.vocab), nlp))
    assert matcher.vocab is copy.vocab is not nlp.vocab


def test_a_copy_of_a_copy_is_complete(nlp, copied):
    copy = copied(nlp)
    copy.vocab["zebra"].is_stop = True
    assert deepcopy(copy).vocab["zebra"].is_stop


def test_the_pickle_of_a_restored_pipeline_needs_no_plugin(nlp):
    assert b"ops_plugin" not in pickle.dumps(restore(accelerate(nlp)))


def test_lexemes_keep_what_the_user_changed(nlp, copied):
    word = nlp.vocab["via"]
    word.is_stop, word.rank, word.norm_ = False, 7, "through"
    word.lower_, word.shape_, word.prefix_, word.suffix_, word.lang_ = "abcde"
    flag = nlp.vocab.add_flag(lambda text: text.startswith("z"))
    nlp.vocab["apple"].set_flag(flag, True)
    nlp.vocab.cfg["oov_prob"], nlp.vocab.writing_system = -3, {"direction": "rtl"}
    copy = copied(nlp)
    assert (len(copy.vocab), list(copy.vocab.strings)) == (len(nlp.vocab), list(nlp.vocab.strings))
    assert whole(copy("via apple zoo the")) == whole(nlp("via apple zoo the"))
    assert (copy.vocab.cfg, copy.vocab.writing_system) == ({"oov_prob": -3}, {"direction": "rtl"})
    assert dict(copy.vocab.lookups.get_table("lexeme_norm")) == {word.orth: "through"}


def test_the_getters_read_the_vocabularys_own_lookups(nlp):
    nlp.vocab.lookups.add_table("lexeme_norm", {"colour": "color"})
    nlp.vocab.lookups = nlp.vocab.lookups
    vocab = sent(nlp.vocab)
    vocab.lookups.get_table("lexeme_norm")["odour"] = "odor"
    assert [vocab[word].norm_ for word in ("colour", "odour")] == ["color", "odor"]


def test_one_vocabulary_stays_one_even_if_a_getter_leads_back_to_it(nlp):
    flag = nlp.vocab.add_flag(lambda text: text == nlp.lang * 3)
    nlp.add_pipe("entity_ruler").add_patterns([{"label": "A", "pattern": "a"}])
    strings, vocab, copy = sent((nlp.vocab.strings, nlp.vocab, nlp))
    ruler = copy.get_pipe("entity_ruler")
    assert vocab is copy.vocab is copy.tokenizer.vocab is ruler.matcher.vocab is ruler.phrase_matcher.vocab
    assert strings is vocab.strings is vocab.vectors.strings is vocab.morphology.strings
    assert ruler.nlp is copy
    assert [token.check_flag(flag) for token in copy("enenen no")] == [True, False]


def test_vectors_keep_their_name_attribute_and_free_rows(nlp, copied):
    nlp.vocab.vectors = Vectors(shape=(2, 3), name="mine", attr="LOWER")
    nlp.vocab.set_vector("cat", numpy.float32([1, 2, 3]))
    copy = copied(nlp)
    assert (copy("CAT")[0].vector.tolist(), copy.vocab.vectors.name) == ([1, 2, 3], "mine")
    assert copy.vocab.vectors.add("dog") == 1


def test_floret_vectors_keep_their_options():
    options = {"minn": 2, "maxn": 3, "hash_count": 2, "hash_seed": 5, "bow": "[", "eow": "]"}
    vectors = Vectors(data=numpy.arange(40, dtype="f").reshape(20, 2), mode="floret", **options)
    assert sent(vectors)["word"].tolist() == vectors["word"].tolist()


def test_the_tokenizer_keeps_its_options(nlp, copied):
    nlp.tokenizer = Tokenizer(
        nlp.vocab, {"a-b": [{"ORTH": "a-b"}]}, faster_heuristics=False, max_cache_size=3
    )
    nlp.tokenizer.infix_finditer = re.compile("-").finditer
    nlp.tokenizer.add_special_case("gimme", [{"ORTH": "gim", "NORM": "give"}, {"ORTH": "me"}])
    nlp.max_length = 50
    copy = copied(nlp)
    assert (copy.tokenizer.faster_heuristics, copy.tokenizer.max_cache_size, copy.max_length) == (
        False,
        3,
        50,
    )
    assert whole(copy("gimme a-b c-d")) == whole(nlp("gimme a-b c-d"))


def test_a_matcher_keeps_its_filters_callbacks_and_options(nlp):
    matcher = Matcher(nlp.vocab, fuzzy_compare=lambda text, pattern, distance: text[0] == pattern[0])
    matcher.add("RUN", [[{"ORTH": "a", "OP": "+"}]], greedy="LONGEST")
    matcher.add("NONE", [])
    matcher.add(
        "LIKE", [[{"ORTH": {"FUZZY": "zebra"}}]], on_match=lambda _, doc, i, __: doc.cats.update(seen=i)
    )
    copy = sent(matcher)
    docs = [Doc(vocab, ["a", "a", "a", "zoo"]) for vocab in (nlp.vocab, copy.vocab)]
    assert copy(docs[1]) == matcher(docs[0])
    assert docs[1].cats == docs[0].cats != {}
    assert (len(copy), copy.validate) == (3, True)


@pytest.mark.parametrize("seed", range(3))
def test_a_matcher_keeps_the_order_of_its_patterns_and_its_filters(nlp, copied, seed):
    rng, matcher = random.Random(seed), Matcher(nlp.vocab)
    matcher.add("RUN", [[{"ORTH": "x", "OP": "+"}]], greedy="LONGEST")
    for key in rng.choices("ABCD", k=30):
        if key in matcher and rng.random() < 0.1:
            matcher.remove(key)
        matcher.add(key, [[{"ORTH": word}] for word in rng.sample("stuvwxyz", rng.randint(0, 2))])
    doc = nlp("s t u v w x x y z")
    matches, n_keys = matcher(doc), len(matcher)
    assert copied(matcher)(doc) == matches
    assert (matcher(doc), len(matcher)) == (matches, n_keys)


class Finder:
    """A user's component whose matchers call it back."""

    def __init__(self, nlp):
        self.found = []
        self.phrases = PhraseMatcher(nlp.vocab, attr="LOWER")
        self.phrases.add("CITY", [nlp("new york")], on_match=self.note)
        self.arcs = DependencyMatcher(nlp.vocab, validate=True)
        self.arcs._ops["next"] = lambda doc, i: list(doc[i + 1 : i + 2])
        first = {"RIGHT_ID": "a", "RIGHT_ATTRS": {"LOWER": "new"}}
        second = {"LEFT_ID": "a", "REL_OP": "next", "RIGHT_ID": "b", "RIGHT_ATTRS": {}}
        self.arcs.add("PAIR", [[first, second]], on_match=self.note)

    def note(self, matcher, doc, i, matches):
        self.found.append(matches[i])

    def __call__(self, doc):
        self.phrases(doc)
        self.arcs(doc)
        return self.found


def test_phrase_and_dependency_matchers_keep_their_options_and_owner(nlp):
    finder, doc = Finder(nlp), Doc(nlp.vocab, ["NEW", "York"], heads=[1, 1], deps=["a", "ROOT"])
    _, copy = sent((finder.phrases, finder))
    assert copy(doc) == finder(doc)
    assert len(copy.found) == 2
    assert copy.arcs._matcher.validate


@pytest.mark.filterwarnings("ignore:accelerate has no effect")
@pytest.mark.parametrize("factory", ["ner", "parser"])
def test_a_parser_keeps_its_classes_in_order_and_its_settings(nlp, copied, factory):
    parser = nlp.add_pipe(factory)
    # The actions get different labels, so sorting by their counts gives another order.
    for action, label in [(2, "x"), (3, "y"), (2, "z"), (2, "w"), (3, "x")]:
        parser.moves.add_action(action, label)
    parser.moves.cfg["neg_key"], parser.cfg["beam_width"], parser.scorer = "wrong", 3, len
    copy = copied(parser)

    def classes(moves):
        return [moves.get_class_name(i) for i in range(moves.n_moves)]

    assert classes(copy.moves) == classes(parser.moves) != classes(pickle.loads(pickle.dumps(parser.moves)))
    assert (copy.moves.labels, copy.moves.cfg) == (parser.moves.labels, {"neg_key": "wrong"})
    assert (copy.cfg, copy.scorer) == (parser.cfg, len)


def test_trained_components_keep_their_trees_scorers_and_handlers(nlp):
    lemmatizer = nlp.add_pipe("trainable_lemmatizer", config={"min_tree_freq": 1})
    nlp.add_pipe("morphologizer")
    gold = {"lemmas": ["cat", "run"], "morphs": ["Number=Plur", "Tense=Past"], "pos": ["NOUN", "VERB"]}
    examples = [Example.from_dict(nlp.make_doc("cats ran"), gold)]
    optimizer = nlp.initialize(lambda: examples)
    for _ in range(3):
        nlp.update(examples, sgd=optimizer)
    lemmatizer.scorer = len
    nlp.set_error_handler(ignore_error)
    copy = sent(nlp)
    assert whole(copy("cats ran dogs")) == whole(nlp("cats ran dogs"))
    assert copy("cats ran")[0].lemma_ == "cat"
    assert copy.pipeline[0][1].scorer is len
    assert copy.pipeline[0][1].get_error_handler() is copy.default_error_handler is ignore_error


@pytest.mark.parametrize("entities", [[], ["Q1", "Q2"]])
def test_a_knowledge_base_is_exact(nlp, entities):
    kb = InMemoryLookupKB(nlp.vocab, 2)
    for i, entity in enumerate(entities):
        kb.add_entity(entity, 3 + i, [1e-20, i / 3])
    if entities:
        kb.add_alias("Ann", entities, [1 / 3, 1e-12])

    def candidates(kb):
        return [
            (c.entity_, c.entity_freq, c.entity_vector, c.prior_prob) for c in kb.get_alias_candidates("Ann")
        ]

    vocab, copy = sent((nlp.vocab, kb))
    assert candidates(copy) == candidates(kb)
    assert (copy.vocab, len(copy), copy.entity_vector_length) == (vocab, len(entities), 2)


def test_frozen_containers_keep_their_items():
    frozen = [SimpleFrozenDict(a=1, error="no"), SimpleFrozenList([2], error="never")]
    assert [(type(f), f, f.error) for f in sent(frozen)] == [(type(f), f, f.error) for f in frozen]


@pytest.mark.parametrize(
    ("base", "arguments"),
    [
        (Tokenizer, ()),
        (VietnameseTokenizer, ()),
        (Matcher, ()),
        (PhraseMatcher, ()),
        (DependencyMatcher, ()),
        (KnowledgeBase, (2,)),
        (InMemoryLookupKB, (2,)),
    ],
)
def test_a_subclass_keeps_its_class_and_attributes(base, arguments):
    class Mine(base):
        def __init__(self, note):
            super().__init__(Vocab(), *arguments)
            self.note, self.myself = note, self

    copy = sent(Mine(["kept"]))
    assert (type(copy), copy.note, type(copy.vocab)) == (Mine, ["kept"], Vocab)
    assert copy.myself is copy


def test_a_subclass_of_the_vocabulary_or_its_vectors_is_kept():
    class MyVocab(Vocab):
        pass

    class MyVectors(Vectors):
        pass

    vocab = MyVocab()
    vocab.vectors, vocab.note, vocab["a"].is_stop = MyVectors(), "kept", True
    key = vocab.morphology.add("Case=Nom")
    copy = sent(vocab)
    assert (type(copy), type(copy.vectors), copy.note, copy["a"].is_stop) == (
        MyVocab,
        MyVectors,
        "kept",
        True,
    )
    assert copy.morphology.get(key) == "Case=Nom"


def test_a_subclass_may_pickle_itself_or_choose_its_state():
    class Reducing(Tokenizer):
        def __reduce__(self):
            return str, ("its own way",)

    class Choosing(Matcher):
        def __getstate__(self):
            return "chosen"

        def __setstate__(self, state):
            self.lock = state

    matcher = Choosing(Vocab())
    matcher.lock = threading.Lock()
    matcher.add("A", [[{"ORTH": "a"}]])
    tokenizer, copy = sent((Reducing(Vocab()), matcher))
    assert (tokenizer, copy.lock, len(copy)) == ("its own way", "chosen", 1)


def test_what_went_by_value_comes_back_as_the_original(nlp):
    class Local:
        def method(self):
            return 1

    there, parent_shared = dumps((Local, nlp))
    (cls, copy), worker_shared = loads(there)
    method = Local.method
    instance, vocab = loads(dumps((cls(), copy.vocab), worker_shared)[0], parent_shared)[0]
    assert (type(instance), Local.method, vocab) == (Local, method, nlp.vocab)


@pytest.mark.parametrize(("path", "handles"), private_state.NATIVE_HANDLES.items())
def test_tokenizers_keep_other_libraries_where_we_expect(path, handles):
    module, _, name = path.rpartition(".")
    cls = getattr(importlib.import_module(module), name)
    assert handles <= set(re.findall(r"self\.(\w+) =", inspect.getsource(cls.__init__)))
    assert "__reduce__" in vars(cls)
