"""What a user does to a transformer pipeline is respected: other modules, hooks, saving and `restore`."""

import warnings

import pytest
import spacy
import torch
from against_stock import (
    accelerated,
    activated,
    contents,
    distance,
    last_rows,
    module_calls,
    on_stock,
    packed_only,
    piped,
)
from fusion.compare import assert_close
from thinc.api import use_ops
from tiny_pipelines import PACKAGES, alone, blank, examples, models, modules, saved, tagging
from tiny_vocabularies import TEXTS, set_vocabulary
from transformer_updates import adam, train

import ops_plugin

pytestmark = pytest.mark.parametrize("package", PACKAGES)


class Doubled(torch.nn.Linear):
    def forward(self, X):
        return 2 * super().forward(X)


def first_linear(nlp):
    """With its parent, and its name there."""
    root = modules(nlp)[0]
    path, linear = [each for each in root.named_modules() if isinstance(each[1], torch.nn.Linear)][0]
    parent, _, name = path.rpartition(".")
    return linear, root.get_submodule(parent), name


def replace_module(nlp):
    linear, parent, name = first_linear(nlp)
    doubled = Doubled(linear.in_features, linear.out_features)
    doubled.weight, doubled.bias = linear.weight, linear.bias
    setattr(parent, name, doubled)
    return lambda: setattr(parent, name, linear)


def add_hook(nlp):
    return first_linear(nlp)[0].register_forward_hook(lambda module, inputs, output: 2 * output).remove


def add_pre_hook(nlp):
    return first_linear(nlp)[0].register_forward_pre_hook(lambda module, inputs: 2 * inputs[0]).remove


def replace_forward(nlp):
    linear = first_linear(nlp)[0]
    linear.forward = lambda X: 2 * torch.nn.Linear.forward(linear, X)
    return lambda: delattr(linear, "forward")


def docs(nlp):
    return [*(contents(nlp(TEXTS[0])) for _ in range(3)), *piped()(nlp)]


@pytest.mark.parametrize(
    "change, reason",
    [(replace_module, "Doubled"), (add_hook, "hook"), (add_pre_hook, "hook"), (replace_forward, "forward")],
)
def test_a_changed_submodule_is_respected(ops, package, change, reason):
    def plain_and_changed(nlp):
        plain = docs(nlp)
        change(nlp)
        return plain, docs(nlp)

    plain, changed = on_stock(alone(package), plain_and_changed)
    assert distance(last_rows(changed), last_rows(plain)) > 0.01
    with activated(ops, alone(package)) as nlp:
        undo = change(nlp)
        ops_plugin.accelerate(nlp)
        assert_close(docs(nlp), changed)
        assert reason in ops_plugin.explain(nlp)
        undo()
        with packed_only():
            assert_close(docs(nlp), plain)
        assert reason not in ops_plugin.explain(nlp)
        change(nlp)
        assert_close(docs(nlp), changed)
        assert reason in ops_plugin.explain(nlp)


def test_a_usual_pipeline_gets_no_warning_and_leaves_nothing_slow(ops, package):
    with activated(ops, tagging(package)) as nlp:
        with warnings.catch_warnings():
            warnings.simplefilter("error", RuntimeWarning)
            docs(ops_plugin.accelerate(nlp))
        lines = ops_plugin.explain(nlp).splitlines()
    assert [line for line in lines if "not accelerated" in line or "since" in line] == []


def test_a_pipeline_that_is_built_after_install_is_packed_with_no_warning(ops, package):
    ops_plugin.install("emulator" if ops.name == "cuda-emulator" else "gpu")
    with warnings.catch_warnings():
        warnings.simplefilter("error", RuntimeWarning)
        nlp = blank(tagging(package))
        for model in models(nlp):
            set_vocabulary(model)
        nlp.initialize(lambda: examples(nlp))
        with packed_only():
            train(nlp, adam())
            docs(nlp)


def test_restore(ops, package):
    expected = on_stock(tagging(package), docs)
    with activated(ops, tagging(package)) as nlp:
        before = ops_plugin.explain(nlp), [(type(each), type(each.model)) for _, each in nlp.pipeline]
        with packed_only():
            docs(ops_plugin.accelerate(nlp, precision="float16"))
        ops_plugin.restore(nlp)
        assert (
            ops_plugin.explain(nlp),
            [(type(each), type(each.model)) for _, each in nlp.pipeline],
        ) == before
        with module_calls() as calls:
            assert_close(docs(nlp), expected)
        assert len(calls) == 4
        with packed_only():
            assert_close(docs(ops_plugin.accelerate(nlp)), expected)


def test_stock_loads_what_was_trained_and_saved(ops, package, tmp_path):
    with accelerated(ops, tagging(package)) as nlp, packed_only():
        train(nlp, adam())
        expected, data = docs(nlp), nlp.to_bytes()
        nlp.to_disk(tmp_path)
    assert_close(on_stock(tagging(package), lambda nlp: docs(nlp.from_bytes(data))), expected)
    with use_ops("numpy"):
        assert_close(docs(spacy.load(tmp_path)), expected)


def test_weights_can_be_loaded_after_accelerate(ops, package, tmp_path):
    def train_and_save(nlp):
        before = docs(nlp)
        train(nlp, adam())
        nlp.to_disk(tmp_path)
        return before, docs(nlp)

    pipes = tagging(package)
    before, after = on_stock(pipes, train_and_save)
    with activated(ops, pipes), packed_only():
        nlp = ops_plugin.accelerate(blank(pipes))
        assert_close(docs(nlp.from_disk(tmp_path)), after)
        assert_close(docs(nlp.from_bytes(saved(pipes), exclude=["tokenizer"])), before)
