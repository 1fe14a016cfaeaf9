"""float16 and bfloat16: close to float32, never stale, and never silently wrong."""

import pytest
import torch
from against_stock import (
    accelerated,
    activated,
    assert_same_bits,
    contents,
    distance,
    last_rows,
    on_plugin,
    on_stock,
    packed_only,
    piped,
)
from fusion.compare import ROUNDING, assert_close
from tiny_checkpoints import randomize_module
from tiny_pipelines import PACKAGES, alone, modules, tagging, whole
from tiny_vocabularies import TEXTS
from transformer_updates import adam, flat, one_update, train, transformer_weights

import ops_plugin

pytestmark = pytest.mark.parametrize("package", PACKAGES)
# Of a result's norm: a few roundings of the format, whose errors through two layers add as a random walk.
LIMITS = {"float16": 4 * torch.finfo(torch.float16).eps, "bfloat16": 4 * torch.finfo(torch.bfloat16).eps}
each_format = pytest.mark.parametrize("precision", LIMITS)


@pytest.fixture
def with_bfloat16(ops):
    if not ops._device.has_bfloat16:
        pytest.skip("this card has no bfloat16")


def rows(nlp):
    """From a batch, and from calls of which the last are replayed."""
    return last_rows([*piped()(nlp), *(contents(nlp(TEXTS[0])) for _ in range(3))])


def assert_rounded(actual, expected, precision):
    assert LIMITS[precision] / 20 < distance(actual, expected) < LIMITS[precision]


@each_format
def test_narrow_formats_are_close_to_float32(ops, with_bfloat16, package, precision):
    expected, weights = on_stock(alone(package), lambda nlp: (rows(nlp), transformer_weights(nlp)))
    with accelerated(ops, alone(package), precision=precision) as nlp, packed_only():
        assert_rounded(rows(nlp), expected, precision)
        assert precision in ops_plugin.explain(nlp)
        data = nlp.to_bytes()
        assert {parameter.dtype for parameter in modules(nlp)[0].parameters()} == {torch.float32}
    assert_same_bits(on_stock(alone(package), lambda nlp: transformer_weights(nlp.from_bytes(data))), weights)


def test_the_precision_is_kept_until_another_is_named(ops, package):
    expected = on_stock(alone(package), rows)
    with accelerated(ops, alone(package), precision="float16") as nlp, packed_only():
        narrow = rows(nlp)
        assert_rounded(narrow, expected, "float16")
        assert_same_bits(rows(ops_plugin.accelerate(nlp)), narrow)
        assert_close(rows(ops_plugin.accelerate(nlp, precision="float32")), expected)


def test_mixed_precision_counts_as_float16(ops, package):
    def work(nlp):
        found = rows(nlp)
        train(nlp, adam())
        return found, flat(transformer_weights(nlp))

    expected = on_plugin(ops, tagging(package), work, precision="float16")
    with activated(ops, tagging(package)) as nlp, packed_only():
        # What `mixed_precision = true` sets.
        (shim,) = [shim for node in nlp.get_pipe("transformer").model.walk() for shim in node.shims]
        shim._mixed_precision = shim._grad_scaler._enabled = True
        assert_same_bits(work(ops_plugin.accelerate(nlp)), expected)


def last_matrix(nlp):
    found = [part for name, part in modules(nlp)[0].named_modules() if "pooler" not in name]
    return [part for part in found if isinstance(part, torch.nn.Linear)][-1]


def step(nlp):
    for parameter in modules(nlp)[0].parameters():
        parameter.grad = parameter.detach().sin()
    optimizer = adam()
    optimizer.learn_rate = 0.1
    nlp.get_pipe("transformer").finish_update(optimizer)


def load_others(nlp):
    other = nlp.get_pipe("transformer").model.copy()
    randomize_module(next(shim._model for node in other.walk() for shim in node.shims), seed=9)
    nlp.get_pipe("transformer").model.from_bytes(other.to_bytes())


def edit_in_place(nlp):
    with torch.no_grad():
        last_matrix(nlp).weight.mul_(2)


def rebind(nlp):
    last_matrix(nlp).weight = torch.nn.Parameter(-last_matrix(nlp).weight.detach())


CHANGES = {
    "finish_update": step,
    "from_bytes": load_others,
    "an edit in place": edit_in_place,
    "an edit of .data": lambda nlp: last_matrix(nlp).weight.data.mul_(-1),
    "a new parameter": rebind,
}


@pytest.mark.parametrize("precision", ["float32", "float16"])
def test_every_change_to_the_weights_is_followed(ops, package, precision):
    def work(nlp):
        found = {"at first": rows(nlp)}
        for name, change in CHANGES.items():
            change(nlp)
            # A lone call comes first, since that is the one that a recording would answer.
            found[f"{name}, in a call"] = last_rows([contents(nlp(TEXTS[0]))])
            found[name] = rows(nlp)
        return found

    expected = on_stock(alone(package), work)
    stages = [expected[name] for name in ["at first", *CHANGES]]
    assert min(map(distance, stages, stages[1:])) > 0.1
    actual = on_plugin(ops, alone(package), work, precision=precision)
    limit = LIMITS.get(precision, ROUNDING)
    assert [name for name in expected if not distance(actual[name], expected[name]) < limit] == []


@pytest.mark.parametrize("where", ["weights", "activations"])
def test_an_overflow_gives_a_warning_and_the_float32_answer(ops, package, where):
    def enlarge(nlp):
        weight = last_matrix(nlp).weight.data
        weight *= (1e6 if where == "weights" else 6e4) / weight.abs().max()
        return nlp

    expected = on_stock(alone(package), lambda nlp: rows(enlarge(nlp)))
    with accelerated(ops, alone(package), precision="float16") as nlp, packed_only():
        rows(nlp)
        with pytest.warns(RuntimeWarning, match="float16"):
            first = last_rows([contents(enlarge(nlp)(TEXTS[0]))])
            actual = rows(nlp)
        assert_close([first, actual], [expected[: len(first)], expected])


def test_listeners_that_were_launched_before_an_overflow_run_again(ops, package):
    def work(nlp):
        for _ in range(3):
            nlp(TEXTS[0])
        last_matrix(nlp).weight.data.mul_(1e6)
        return contents(nlp(TEXTS[0]))

    with pytest.warns(RuntimeWarning, match="overflowed"):
        actual = on_plugin(ops, whole(package), work, precision="float16")
    assert_close(actual, on_stock(whole(package), work))


def test_a_card_without_bfloat16_gets_a_warning_and_float16(ops, package, monkeypatch):
    expected = on_plugin(ops, alone(package), rows, precision="float16")
    monkeypatch.setattr(ops._device, "has_bfloat16", False)
    with activated(ops, alone(package)) as nlp, packed_only():
        with pytest.warns(RuntimeWarning, match="bfloat16"):
            ops_plugin.accelerate(nlp, precision="bfloat16")
        assert_same_bits(rows(nlp), expected)


def test_both_formats_train_in_bfloat16(ops, with_bfloat16, package):
    def work(nlp):
        gradient = flat(one_update(nlp)["transformer"])
        train(nlp, adam())
        return gradient, flat(transformer_weights(nlp))

    expected, _ = on_stock(tagging(package), work)
    gradient, weights = on_plugin(ops, tagging(package), work, precision="bfloat16")
    assert gradient.dtype == weights.dtype == "float32"
    assert_rounded(gradient, expected, "bfloat16")
    assert_same_bits(on_plugin(ops, tagging(package), work, precision="float16"), (gradient, weights))
