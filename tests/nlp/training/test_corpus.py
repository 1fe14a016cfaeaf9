"""Every pass over a corpus gives what spaCy's own reader gives."""

import gc
import os
import random
import weakref
from itertools import islice

import pytest
import srsly
from corpora import ATTRIBUTES, blank, random_doc, stock_and_fast, view, write_corpus, write_folder
from spacy.attrs import HEAD, SENT_START
from spacy.tokens import Doc, DocBin
from spacy.training import Corpus
from spacy.training.augment import create_lower_casing_augmenter

import ops_plugin
from ops_plugin.nlp.training import kept
from ops_plugin.nlp.training.corpus import CorpusPass
from ops_plugin.upstream import sources

pytestmark = pytest.mark.usefixtures("active")


@pytest.fixture
def path(tmp_path):
    return write_corpus(tmp_path / "corpus.spacy", 0)


@pytest.fixture
def unpacked(monkeypatch):
    """A weak reference to each file that has been unpacked."""
    files, doc_file = [], kept.DocFile

    def noting(stored):
        file = doc_file(stored)
        files.append(weakref.ref(file))
        return file

    monkeypatch.setattr(kept, "DocFile", noting)
    return files


def count_alive(files):
    gc.collect()
    return sum(file() is not None for file in files)


def spoil(example):
    for doc in (example.predicted, example.reference):
        doc[0].tag_, doc[0].norm_, doc.cats["A"] = "spoilt", "spoilt", doc.cats.get("A", 0) + 1
        doc.user_data.setdefault("notes", {"length": 0})["length"] += 1
        for group in doc.spans.values():
            group.attrs["notes"].append(1)
            group.append(doc[:1])


def spoiling_augmenter(nlp, example):
    if random.random() < 0.5:
        spoil(example)
    yield from [example] * random.randrange(3)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"limit": 5},
        {"max_length": 9},
        {"gold_preproc": True, "limit": 20},
        {"shuffle": True, "limit": 17},
        {"augmenter": create_lower_casing_augmenter(0.5), "shuffle": True},
        {"augmenter": spoiling_augmenter, "max_length": 16},
    ],
    ids=lambda options: "+".join(options),
)
def test_passes_equal_spacys(tmp_path, options):
    corpus, seen = Corpus(write_folder(tmp_path, len(options)), **options), []
    for nlp in stock_and_fast():
        random.seed(0)
        seen.append(
            [
                (view(islice(corpus(nlp), n)), random.random(), set(nlp.vocab.strings), len(nlp.vocab))
                for n in (3, None, None)
            ]
        )
    assert isinstance(corpus(nlp), CorpusPass)
    assert seen[0] == seen[1]


CUTS = [{"max_length": 9}, {"gold_preproc": True}]


@pytest.mark.parametrize("options", [{}, *CUTS], ids=str)
def test_a_later_pass_neither_unpacks_cuts_nor_tokenizes_nor_shows_changes(
    path, unpacked, monkeypatch, options
):
    (stock, nlp), corpus = stock_and_fast(), Corpus(path, **options)
    for _ in range(2):
        for example in corpus(nlp):
            spoil(example)
    monkeypatch.delattr("ops_plugin.nlp.training.corpus._Reader._tokenize")
    monkeypatch.delattr("ops_plugin.nlp.training.corpus._Reader._cut")
    assert view(corpus(nlp)) == view(corpus(stock))
    assert len(unpacked) == 1


@pytest.mark.parametrize("options", CUTS, ids=str)
@pytest.mark.parametrize("seed", range(8))
def test_sentences_equal_spacys_whatever_the_file_holds(path, options, seed):
    """Boundaries that are set by hand cut through trees and entities."""
    rng, (stock, nlp) = random.Random(seed), stock_and_fast()
    docs = DocBin(rng.sample(ATTRIBUTES[3:], rng.randrange(6, 13)))
    for _ in range(20):
        docs.add(random_doc(rng, stock.vocab))
        if SENT_START in docs.attrs and rng.random() < 0.5:
            docs.tokens[-1][:, docs.attrs.index(SENT_START)] = [rng.random() < 0.3 for _ in docs.tokens[-1]]
    docs.to_disk(path)
    corpus = Corpus(path, **options)
    for norm in ("first", "second"):
        stock.vocab["the"].norm_ = nlp.vocab["the"].norm_ = norm
        assert view(corpus(nlp)) == view(corpus(stock))


def test_sentences_beyond_the_bound_are_cut_in_each_pass(path, monkeypatch):
    (stock, nlp), corpus = stock_and_fast(), Corpus(path, gold_preproc=True)
    room = kept.CorpusFile(kept.DocFile(DocBin().from_disk(path))).n_bytes + 20_000
    monkeypatch.setattr(kept, "MOST_BYTES_PER_CORPUS", room)
    assert view(corpus(nlp)) == view(corpus(nlp)) == view(corpus(stock))
    file = kept.kept_corpus(nlp, kept.Source(path, True, 0)).open(path)
    assert 0 < len(file.sentences) < sum(map(bool, file.docs.lengths)) and file.n_bytes <= room


def test_a_special_case_that_unmarks_the_first_token_does_so_in_each_pass(path):
    stock, nlp = stock_and_fast()
    DocBin(docs=[Doc(stock.vocab, [":)the"], [False])]).to_disk(path)
    assert next(Corpus(path)(stock)).predicted[0].is_sent_start is None
    assert view(Corpus(path)(nlp)) == view(Corpus(path)(nlp)) == view(Corpus(path)(stock))


def test_the_alignment_follows_a_retokenization(path):
    seen = []
    for nlp in stock_and_fast():
        list(Corpus(path)(nlp))
        example = max(Corpus(path)(nlp), key=len)
        before = example.get_aligned("TAG")
        with example.predicted.retokenize() as retokenizer:
            retokenizer.merge(example.predicted[:3])
        seen.append((before, example.get_aligned("TAG")))
    assert seen[0] == seen[1]


def split_at_random(nlp):
    def tokenize(text):
        cut = random.randrange(len(text))
        words = [word for word in (text[:cut], text[cut:]) if word]
        return Doc(nlp.vocab, words, [False] * len(words))

    return tokenize


CHANGES = {
    "special case": lambda nlp: nlp.tokenizer.add_special_case("the", [{"ORTH": "t"}, {"ORTH": "he"}]),
    "suffixes": lambda nlp: setattr(nlp.tokenizer, "suffix_search", None),
    "tokenizer": lambda nlp: setattr(nlp, "tokenizer", split_at_random(nlp)),
    "make_doc": lambda nlp: setattr(nlp, "make_doc", split_at_random(nlp)),
    "lexeme": lambda nlp: setattr(nlp.vocab["do"], "norm_", "did"),
}


@pytest.mark.parametrize("max_length", [0, 9])
@pytest.mark.parametrize("change", CHANGES)
def test_a_change_to_the_pipeline_is_seen(tmp_path, change, max_length):
    corpus, seen = Corpus(write_folder(tmp_path, 0), max_length=max_length), []
    for nlp in stock_and_fast():
        nlp.add_pipe("sentencizer")
        if seen:
            ops_plugin.accelerate(nlp)
        random.seed(0)
        before = view(corpus(nlp))
        CHANGES[change](nlp)
        seen.append([view(corpus(nlp)), view(corpus(nlp))])
        assert seen[-1][0] != before
    assert seen[0] == seen[1]


def test_a_file_that_changes_is_seen_though_its_time_is_the_same(path):
    stock, nlp = stock_and_fast()
    before, status = view(Corpus(path)(nlp)), path.stat()
    write_corpus(path, 1, attrs=["TAG"])
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert before != view(Corpus(path)(nlp)) == view(Corpus(path)(stock))


@pytest.mark.parametrize("options", [{}, *CUTS], ids=str)
def test_a_pass_in_a_memory_zone_leaves_nothing_behind(path, options):
    (stock, nlp), corpus = stock_and_fast(), Corpus(path, **options)
    expected = view(corpus(stock))
    for _ in range(2):
        with nlp.memory_zone():
            assert view(corpus(nlp)) == expected
    assert view(corpus(nlp)) == expected


def test_a_subclass_and_a_replaced_method_keep_spacys_reader(path):
    class Reversed(Corpus):
        def read_docbin(self, vocab, paths):
            return reversed(list(Corpus.read_docbin(self, vocab, paths)))

    stock, nlp = stock_and_fast()
    patched = Corpus(path)
    patched.read_docbin = Reversed(path).read_docbin
    assert view(Reversed(path)(nlp)) == view(patched(nlp)) == view(Corpus(path)(stock))[::-1]


def damage_docs(change):
    def damage(path, nlp):
        docs = DocBin().from_disk(path)
        change(docs)
        docs.to_disk(path)

    return damage


def point_past_the_end(docs):
    docs.tokens[-2] = docs.tokens[-2].copy()
    docs.tokens[-2][:, docs.attrs.index(HEAD)] = 99


FAULTS = {
    "cut off": lambda path, nlp: path.write_bytes(path.read_bytes()[:99]),
    "gone": lambda path, nlp: path.unlink(),
    "too long": lambda path, nlp: setattr(nlp, "max_length", 30),
    "head": damage_docs(point_past_the_end),
    "cats": damage_docs(lambda docs: docs.cats.pop()),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_gives_spacys_error_at_the_same_example(path, fault):
    seen = []
    for nlp in stock_and_fast():
        list(Corpus(write_corpus(path, 0))(nlp))
        FAULTS[fault](path, nlp)
        for _ in range(2):
            examples = []
            with pytest.raises((ValueError, OSError, IndexError)) as raised:
                examples.extend(Corpus(path)(nlp))
            seen.append((len(examples), repr(raised.value)))
    assert len(set(seen)) == 1


def test_files_beyond_the_bound_are_streamed(tmp_path, unpacked, monkeypatch):
    corpus = Corpus(write_folder(tmp_path, 0))
    sizes = [kept.CorpusFile(kept.DocFile(DocBin().from_disk(path))).n_bytes for path in tmp_path.iterdir()]
    monkeypatch.setattr(kept, "MOST_BYTES_PER_CORPUS", sum(sizes) - 1)
    unpacked.clear()
    stock, nlp = stock_and_fast()
    assert view(corpus(nlp)) == view(corpus(nlp)) == view(corpus(stock))
    assert (len(unpacked), count_alive(unpacked)) == (4, 2)


def test_only_the_latest_corpora_are_kept(tmp_path, unpacked):
    nlp = ops_plugin.accelerate(blank())
    for i in range(kept.MOST_CORPORA + 2):
        list(Corpus(write_corpus(tmp_path / f"{i}.spacy", i, 2))(nlp))
    assert count_alive(unpacked) == kept.MOST_CORPORA and unpacked[-1]()


@pytest.mark.parametrize(
    "end", [lambda held: ops_plugin.deactivate(), lambda held: ops_plugin.restore(*held)]
)
def test_the_end_frees_the_files_and_brings_back_spacys_reader(path, unpacked, end):
    held = [ops_plugin.accelerate(blank())]
    list(Corpus(path)(*held))
    assert count_alive(unpacked) == 1
    end(held)
    assert count_alive(unpacked) == 0 and not isinstance(Corpus(path)(*held), CorpusPass)


def test_deleting_the_pipeline_frees_the_files(path, unpacked):
    list(Corpus(path)(ops_plugin.accelerate(blank())))
    assert (len(unpacked), count_alive(unpacked)) == (1, 0)


def test_a_changed_source_keeps_spacys_reader_with_one_warning(path, monkeypatch):
    ops_plugin.deactivate()
    monkeypatch.setattr(sources, "is_checked", lambda name: name != "training/corpus.py")
    ops_plugin.activate("emulator")
    with pytest.warns(RuntimeWarning, match="reading a corpus.*training/corpus.py") as caught:
        nlp = ops_plugin.accelerate(blank())
    assert len(caught) == 1 and not isinstance(Corpus(path)(nlp), CorpusPass)


def test_srsly_searches_entry_points_again_only_after_a_registration(monkeypatch):
    message, searches = srsly.msgpack_dumps({"a": 1}), []
    srsly.msgpack_loads(message)
    monkeypatch.setattr("catalogue.Registry.get_entry_points", lambda self: searches.append(self) or {})
    assert srsly.msgpack_loads(message) == {"a": 1} and not searches
    monkeypatch.setattr("catalogue.REGISTRY", dict(srsly.msgpack.catalogue.REGISTRY))
    srsly.msgpack_decoders.register("keys", func=lambda value, chain: list(value))
    assert srsly.msgpack_loads(message) == ["a"]
