"""Fast forms follow the sources that they restate, and step aside when those change or cannot be loaded."""

import re
import shutil
import sys
import warnings
from importlib import import_module
from pathlib import Path

import pytest
import spacy
from parsing import Spec, annotations, load, oracle, pipe_all, plain_docs, saved
from spacy.lang.ru.lemmatizer import RussianLemmatizer
from spacy.language import Language
from spacy.pipeline.tok2vec import Tok2VecListener
from spacy.training import Example
from thinc.api import Linear, PyTorchShim

import ops_plugin
from ops_plugin.nlp import registry
from ops_plugin.upstream import sources, spacy_internals, thinc_internals

PACKAGE = Path(ops_plugin.__file__).parent
FORMS = {**registry.COMPONENTS, **registry.LAYERS}
OTHER_FORMS = [registry.RUNNER, *registry.REBINDINGS.values()]
ARC_EAGER = "pipeline/_parser_internals/arc_eager.pyx"


@pytest.fixture
def spacy_copy(tmp_path, monkeypatch):
    """A copy of the sources that are restated, which the guard reads in place of spaCy's own."""
    names = {"tokenizer.pyx", *(name for form in [*FORMS.values(), *OTHER_FORMS] for name in form.restates)}
    # These tests need none of the transformer packages' files, which are named as package:path.
    for name in [name for name in names if ":" not in name]:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(sources.installed_path(name), tmp_path / name)
    monkeypatch.setattr(sources, "installed_path", tmp_path.joinpath)
    sources.is_checked.cache_clear()
    saved(Spec("parser"))
    ops_plugin.activate("emulator")
    yield tmp_path
    ops_plugin.deactivate()
    sources.is_checked.cache_clear()


def accelerate_parser():
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        nlp = ops_plugin.accelerate(load(Spec("parser")))
    assert annotations(pipe_all(nlp, plain_docs(nlp))) == oracle(Spec("parser"))
    return ops_plugin.explain(nlp).splitlines()[0], [str(warning.message) for warning in caught]


@pytest.mark.parametrize("name", FORMS)
def test_every_fast_form_applies_to_the_installed_spacy(name):
    module, _, attribute = name.rpartition(".")
    stock = getattr(__import__(module, fromlist=[attribute]), attribute)
    assert registry.find(FORMS, stock) is FORMS[name]
    assert isinstance(registry.load(FORMS[name]), type)


@pytest.mark.parametrize("form", OTHER_FORMS, ids=lambda form: form.home)
def test_every_rebinding_applies_to_the_installed_spacy(form):
    assert registry.obstacle_of(form) is None


def test_a_new_version_with_the_same_sources_keeps_the_kernels(spacy_copy, monkeypatch):
    monkeypatch.setattr(spacy.about, "__version__", "3.8.99")
    monkeypatch.setattr(spacy, "__version__", "3.8.99")
    path = spacy_copy / ARC_EAGER
    path.write_bytes(path.read_bytes().replace(b"\n", b"\r\n"))
    assert accelerate_parser() == ("parser: decodes in a kernel", [])


@pytest.mark.parametrize("name", [ARC_EAGER, "ml/parser_model.pyx"])
@pytest.mark.parametrize("change", [Path.unlink, lambda path: path.write_text("changed")])
def test_a_changed_source_gives_spacys_loop_and_one_warning(spacy_copy, name, change):
    change(spacy_copy / name)
    summary, (warning,) = accelerate_parser()
    assert summary.startswith("parser: its own methods") and name in summary
    assert "parser" in warning and name in warning


def test_a_private_function_that_has_gone_takes_down_only_its_user(spacy_copy, monkeypatch):
    for module in ("dependencies", "entities", "gold_trees", "golds"):
        name = import_module(f"ops_plugin.nlp.components.parser.{module}").__name__
        monkeypatch.delitem(sys.modules, name)
        monkeypatch.delattr(name)
    monkeypatch.delattr("spacy.pipeline._parser_internals.arc_eager._get_aligned_sent_starts")
    assert ops_plugin.explain(ops_plugin.accelerate(Linear(2, 2))) == "fused: linear"
    summary, (warning,) = accelerate_parser()
    assert "_get_aligned_sent_starts" in summary and "_get_aligned_sent_starts" in warning
    assert ops_plugin.explain(ops_plugin.accelerate(load(Spec("ner")))).startswith("ner: decodes in a kernel")


@pytest.mark.parametrize("name", spacy_internals.PRIVATE_IMPORTS)
def test_spacy_has_each_private_import(name):
    assert getattr(spacy_internals, name)


def private_attributes(module):
    return set(
        re.findall(r"(?<!pipeline)(?<!ml)(?<!tokens)[.\"](_[a-z]\w+)", Path(module.__file__).read_text())
    )


def test_spacy_has_each_private_attribute():
    nlp = spacy.blank("xx")
    owners = [nlp, nlp("a"), Tok2VecListener("*", 1), Example(nlp("a"), nlp("a"))]
    owners += [
        nlp.add_pipe(factory)
        for factory in ("tagger", "trainable_lemmatizer", "parser", "span_finder", "span_ruler", "lemmatizer")
    ]
    owners += [nlp.get_pipe("span_ruler").matcher, RussianLemmatizer(nlp.vocab, None)]
    owners += [nlp.add_pipe("textcat"), spacy.language]
    imported = {name for _, name in spacy_internals.PRIVATE_IMPORTS.values()}
    used = private_attributes(spacy_internals) - imported | {"_init_gold_batch"}
    assert [name for name in used if not any(hasattr(owner, name) for owner in owners)] == []
    assert {"_multiprocessing_pipe", "_has_gpu_model", "from_config", "config"} <= vars(Language).keys()
    assert spacy.language._pipe is spacy_internals.pipe_through


def test_thinc_has_each_private_attribute():
    # Without PyTorch, the shim's own error would not name what is missing.
    import_module("torch")
    layer = Linear()
    used = private_attributes(thinc_internals)
    assert len(used) > 8
    owners = layer, layer._params, PyTorchShim(None)
    assert [name for name in used if not any(hasattr(owner, name) for owner in owners)] == []


@pytest.mark.parametrize("owner", [thinc_internals, spacy_internals])
def test_private_attributes_have_one_owner(owner):
    """Another object's private attribute is one that is not reached through `self`."""
    names = "|".join(private_attributes(owner))
    others = [
        path
        for path in PACKAGE.rglob("*.py")
        if path.name not in (Path(owner.__file__).name, "private_state.py", "pattern_log.py")
    ]
    uses = [(path.name, re.findall(rf"(?<!self)\.({names})\b", path.read_text())) for path in others]
    assert [use for use in uses if use[1]] == []


def test_a_changed_tok2vec_keeps_spacys_listeners_and_says_where_tensors_stay(spacy_copy):
    spec = Spec("ner", encoder="listener")
    (spacy_copy / "pipeline/tok2vec.py").write_text("changed")
    with pytest.warns(RuntimeWarning, match="tok2vec-listener.*tensors stay on the device"):
        nlp = ops_plugin.accelerate(load(spec), host_tensors=True)
    assert annotations(pipe_all(nlp, plain_docs(nlp))) == oracle(spec)
