"""thinc's own loss objects while the plugin is active, against the same objects on NumPy."""

import os
import subprocess
import sys
import warnings
from contextlib import contextmanager
from functools import wraps
from itertools import product

import numpy as np
import pytest
import thinc.loss
from thinc.api import CategoricalCrossentropy as Categorical
from thinc.api import CosineDistance, L2Distance, NumpyOps
from thinc.api import SequenceCategoricalCrossentropy as Sequences

from ops_plugin import activate, deactivate
from ops_plugin.device.cuda import gpu
from ops_plugin.emulator_ops import EmulatorOps
from ops_plugin.fusion.exchange import adjacent_rows
from ops_plugin.fusion.losses import stand_ins
from ops_plugin.ops.fused import losses as kernels

from .compare import ROUNDING, assert_close, counted, host, noise, place, walk

METHODS = "__call__", "get_grad", "get_loss"
CLASSES = Categorical, Sequences, L2Distance, CosineDistance
NAMES = ["a", "b", "c", "d", "e"]
LABEL_FORMS = "int32", "int64", "uint8", "uint64", "host int16", "host uint64", "ints"
FORMS = "one-hot", "soft", *LABEL_FORMS, "names"


def probabilities(rows, n_classes=5, seed=0):
    return NumpyOps().softmax(noise(rows, n_classes, seed=seed)) if rows else noise(0, n_classes)


def truths_in(form, rows, seed=0, names=NAMES):
    rng = np.random.default_rng(seed)
    labels = rng.integers(0 if "uint" in form else -5, 5, rows)
    if form == "names":
        return [names[i] for i in rng.integers(0, len(names), rows)]
    if form in ("one-hot", "soft"):
        return probabilities(rows, seed=seed + 99) if form == "soft" else np.eye(5, dtype="float32")[labels]
    return labels.tolist() if form == "ints" else labels.astype(form.removeprefix("host "))


def batch(form, lengths, names=NAMES):
    guesses = [probabilities(rows, seed=i) for i, rows in enumerate(lengths)]
    return guesses, [truths_in(form, rows, i, names) for i, rows in enumerate(lengths)]


@contextmanager
def without_thincs_code():
    """Fails if any function of thinc's losses runs, which would match the reference trivially."""
    ran = []

    def watch(frame, event, argument):
        if frame.f_globals is vars(thinc.loss):
            ran.append(frame.f_code.co_name)

    before = sys.gettrace()
    sys.settrace(watch)
    try:
        yield
    finally:
        sys.settrace(before)
    assert ran == []


def results(loss, guesses, truths):
    return [getattr(loss, name)(guesses, truths) for name in METHODS]


def both_ways(device, loss, guesses, truths, on_host=False, view=lambda array: array):
    """The results of all three methods from the kernels, and from thinc on NumPy."""
    deactivate()
    expected = host(results(loss, guesses, truths))
    ops = activate(device)
    placed = walk(place(ops, guesses), view), truths if on_host else walk(place(ops, truths), view)
    with without_thincs_code():
        actual = results(loss, *placed)
    assert type(actual[0][1]) is type(actual[2]) is ops.xp.ndarray
    assert actual[2].shape == () and actual[2].dtype == "float32"
    np.testing.assert_equal(host(placed), (guesses, truths))
    return host(actual), expected


def check(device, loss, guesses, truths, **placement):
    """These gradients take one rounding for each of thinc's, so they are equal."""
    ((gradient, total), only_gradient, only_total), expected = both_ways(
        device, loss, guesses, truths, **placement
    )
    assert type(gradient) is type(only_gradient) is type(expected[1])
    np.testing.assert_equal([gradient, only_gradient], [expected[1]] * 2)
    np.testing.assert_allclose([total, only_total], expected[2], ROUNDING)


def check_cosine(device, loss, guesses, truths, **placement):
    ((gradient, total), *alone), (_, expected, expected_total) = both_ways(
        device, loss, guesses, truths, **placement
    )
    np.testing.assert_equal(alone, [gradient, total])
    # A row's gradient is the difference of two terms of this size.
    scale = (
        1 / np.linalg.norm(guesses + 1e-8, axis=1, keepdims=True) / (len(guesses) if loss.normalize else 1)
    )
    np.testing.assert_allclose(gradient / scale, expected / scale, 0, ROUNDING / 10)
    np.testing.assert_allclose(total, expected_total, ROUNDING)


@pytest.mark.parametrize("form", FORMS)
def test_crossentropy_with_every_option(device, form):
    smoothings = [0.0] if form in ("one-hot", "soft") else [0.0, 0.15]
    missing_values = [None, "", "b"] if form == "names" else [None, 0, np.int64(3), -1, "b"]
    for i, (smoothing, missing) in enumerate(product(smoothings, missing_values)):
        options = {"label_smoothing": smoothing, "missing_value": missing, "neg_prefix": "no "}
        options |= {"normalize": i % 2 == 0, "names": NAMES if form == "names" or i % 3 == 0 else None}
        names = [*NAMES, missing, *([] if smoothing else ["no a", "no b", "no e"])]
        guesses, truths = batch(form, [0, 3, 1, 0, 40, 0], names)
        check(device, Sequences(**options), guesses, truths, on_host="host" in form)
        check(device, Categorical(**options), guesses[4], truths[4], on_host="host" in form)


@pytest.mark.parametrize("form", ["soft", "uint8", "host int16", "ints"])
def test_empty_and_lone_sequences(device, form):
    for lengths in ([0], [0, 0], [4], [0, 4]):
        guesses, truths = batch(form, lengths)
        check(device, Sequences(missing_value=1), guesses, truths, on_host="host" in form)
        check(device, Categorical(), guesses[0], truths[0], on_host="host" in form)
    assert Sequences()([], []) == ([], 0.0)


def test_sequences_in_tuples_and_in_one_array(device):
    guesses, truths = batch("int32", [3, 3])
    check(device, Sequences(), tuple(guesses), tuple(truths))
    check(device, Sequences(), np.stack(guesses), np.stack(truths))


def test_one_class_and_very_many(device):
    check(device, Categorical(), np.full((3, 1), 0.5, "float32"), [0, -1, 0])
    guesses, labels = probabilities(2, 50_000), [49_999, 7]
    targets = np.zeros_like(guesses)
    targets[[0, 1], labels] = 1
    check(device, Categorical(), guesses, targets)
    # For labels thinc would make a square matrix of 10 GB.
    gradient = Categorical().get_grad(activate(device).asarray(guesses), labels)
    np.testing.assert_equal(host(gradient), (guesses - targets) / 2)


@pytest.mark.parametrize("normalize", [True, False])
def test_distances(device, normalize):
    for shape in [(1, 1), (7,), (3, 4, 5), (130, 33)]:
        check(device, L2Distance(normalize=normalize), noise(*shape), noise(*shape, seed=1))
    for shape, ignore_zeros in product([(5, 1), (131, 7), (19, 300), (4, 2100)], [True, False]):
        guesses, truths = noise(*shape), noise(*shape, seed=1)
        guesses[:2], truths[1:3] = 0, 0
        check_cosine(device, CosineDistance(normalize=normalize, ignore_zeros=ignore_zeros), guesses, truths)


@pytest.mark.parametrize("max_blocks", [1, 2])
def test_threads_go_round_large_batches(device, monkeypatch, max_blocks):
    monkeypatch.setattr(kernels, "MAX_BLOCKS", max_blocks)
    check(device, Sequences(), *batch("soft", [300, 0, 700]))
    check(device, L2Distance(), noise(70, 70), noise(70, 70, seed=1))
    for shape in [(300, 3), (35, 40), (3, 2100)]:
        check_cosine(device, CosineDistance(), noise(*shape), noise(*shape, seed=1))


@pytest.mark.gpu
def test_a_million_rows_repeat_bit_for_bit():
    device = "gpu"
    guesses, truths = probabilities(10**6), truths_in("soft", 10**6)
    check(device, Categorical(), guesses, truths_in("int32", 10**6))
    check(device, Sequences(), np.split(guesses, 100), np.split(truths, 100))
    check(device, L2Distance(), guesses, truths)
    check_cosine(device, CosineDistance(), guesses, truths)
    pair = place(activate(device), (guesses, truths))
    for loss in (Categorical(), L2Distance(), CosineDistance()):
        assert len({float(loss.get_loss(*pair)) for _ in range(5)}) == 1


def reversed_in_memory(array):
    return array[::-1].copy()[::-1]


def transposed_in_memory(array):
    return array.T.copy().T


def off_a_boundary(array):
    return array.ravel().take(np.arange(-1, array.size))[1:].reshape(array.shape)


@pytest.mark.parametrize("view", [reversed_in_memory, transposed_in_memory, off_a_boundary])
def test_any_layout(device, view):
    for form in ("soft", "int64"):
        guesses, truths = batch(form, [3, 1, 8])
        check(device, Sequences(missing_value=2), guesses, truths, view=view)
        check(device, Categorical(), guesses[2], truths[2], view=view)
    check(device, L2Distance(), noise(6, 5), noise(6, 5, seed=1), view=view)
    check_cosine(device, CosineDistance(), noise(6, 5), noise(6, 5, seed=1), view=view)


def test_nan_shows_even_in_rows_that_do_not_count(device):
    guesses = probabilities(3)
    guesses[:, 1] = np.nan
    check(device, Categorical(names=NAMES, neg_prefix="!"), guesses, [None, "!a", "c"])
    check(device, Categorical(missing_value=1), probabilities(3), guesses)
    check(device, L2Distance(), guesses, probabilities(3))


def test_a_missing_value_need_not_be_a_class(device):
    """thinc allows this on a card only, where indices wrap round."""
    guesses = probabilities(3)
    expected = host(Categorical(missing_value=4)(guesses, [1, 4, 2]))
    ops = activate(device)
    for truths in ([1, -100, 2], ops.asarray1i([1, -100, 2])):
        assert_close(host(Categorical(missing_value=-100)(ops.asarray(guesses), truths)), expected)


def spoiled(array, value):
    array = array.copy()
    array.flat[-1] = value
    return array


GOOD, ONE_HOT, LABELS = probabilities(3), truths_in("one-hot", 3), np.array([0, 4, 2])
BAD = {
    "guess above one": ({}, spoiled(GOOD, 1.001), ONE_HOT),
    "guess below zero": ({"missing_value": 2}, spoiled(GOOD, -0.001), LABELS),
    "infinite guess": ({"names": NAMES, "neg_prefix": "!"}, spoiled(GOOD, np.inf), ["a", None, "!b"]),
    "truth above one": ({}, GOOD, spoiled(ONE_HOT, 2)),
    "truth below zero": ({}, GOOD, spoiled(ONE_HOT, -1)),
    "guess and truth": ({}, spoiled(GOOD, 2), spoiled(ONE_HOT, 2)),
    "label too high": ({}, GOOD, spoiled(LABELS, 5)),
    "label too low": ({}, GOOD, [0, -6, 9]),
    "label and guess": ({}, spoiled(GOOD, 2), spoiled(LABELS, 2**40)),
    "label past int32": ({}, GOOD, [0, 2**31, 1]),
    "too few rows": ({}, GOOD, ONE_HOT[:2]),
    "too few columns": ({}, GOOD, ONE_HOT[:, :4]),
    "too few labels": ({}, GOOD, LABELS[:2]),
    "too many ints": ({}, GOOD, [0, 1, 2, 3]),
    "no names": ({}, GOOD, ["a", "b", "c"]),
    "unknown name": ({"names": NAMES}, GOOD, ["a", "z", "c"]),
    "unknown negated name": ({"names": NAMES, "neg_prefix": "!"}, GOOD, ["a", "!z", "c"]),
    "smoothed negation": (
        {"names": NAMES, "neg_prefix": "!", "label_smoothing": 0.1},
        GOOD,
        ["a", "!b", "c"],
    ),
    "smoothed probabilities": ({"label_smoothing": 0.1}, GOOD, ONE_HOT),
    "too smooth": ({"label_smoothing": 0.8}, GOOD, LABELS),
    "negative smoothing": ({"label_smoothing": -0.1}, GOOD, LABELS),
}


def error_of(method, *arguments):
    with pytest.raises(Exception) as caught:
        method(*arguments)
    return caught.type, str(caught.value)


def check_error(device, loss, guesses, truths, on_host=False):
    deactivate()
    expected = error_of(loss, guesses, truths)
    ops = activate(device)
    placed = place(ops, guesses), truths if on_host else place(ops, truths)
    assert [error_of(getattr(loss, name), *placed) for name in METHODS] == [expected] * 3
    np.testing.assert_equal(host(placed), (guesses, truths))


@pytest.mark.parametrize("fault", BAD)
def test_errors_are_thincs(device, fault):
    options, guesses, truths = BAD[fault]
    check_error(device, Categorical(**options), guesses, truths)
    check_error(device, Sequences(**options), [guesses] * 2, [truths] * 2)
    check(device, Categorical(), GOOD, LABELS)


@pytest.mark.parametrize("on_host", [False, True])
def test_the_first_bad_sequence_raises(device, on_host):
    faults = [(spoiled(GOOD, 2), LABELS), (GOOD, spoiled(LABELS, 5)), (GOOD, LABELS[:2]), (GOOD, LABELS)]
    for first, second in product(faults[:3], faults):
        check_error(device, Sequences(), *map(list, zip(faults[3], first, second, strict=True)), on_host)


def test_shapes_that_do_not_fit(device):
    check_error(device, Sequences(), [GOOD], [LABELS] * 2)
    for loss in (L2Distance(), CosineDistance()):
        check_error(device, loss, GOOD, GOOD[:1])
    with pytest.raises(ValueError, match="broadcast|mismatch"):
        Categorical(names=NAMES[:4])(activate(device).asarray(GOOD), [0, 1, 2])


def test_with_names_a_truth_of_minus_one_becomes_zero_in_the_callers_array(device):
    loss, truths = Sequences(names=NAMES), [ONE_HOT.copy(), spoiled(ONE_HOT, -1)]
    placed = place(activate(device), ([GOOD] * 2, truths))
    actual = host(loss(*placed))
    deactivate()
    assert_close(actual, host(loss([GOOD] * 2, truths)))
    assert truths[1].flat[-1] == 0
    np.testing.assert_equal(host(placed[1]), truths)


def test_other_input_gets_thincs_results(device):
    per_row = Sequences()
    per_row.cc.normalize = True
    cases = [(loss(), GOOD.astype("float64"), ONE_HOT) for loss in (Categorical, L2Distance, CosineDistance)]
    cases += [(Categorical(), GOOD, ONE_HOT.astype("int64")), (Categorical(), GOOD[None], ONE_HOT[None])]
    cases += [(Sequences(), [GOOD, probabilities(3, 7)], [LABELS] * 2), (per_row, [GOOD] * 2, [LABELS] * 2)]
    cases += [(Sequences(names=NAMES), [GOOD] * 3, [[0, 1, 2], NAMES[:3], ONE_HOT])]
    cases += [(Categorical(names=[4, 3, 2, 1, 0]), GOOD, list(LABELS))]
    expected = [results(*case) for case in cases]
    ops = activate(device)
    for (loss, guesses, truths), reference in zip(cases, expected, strict=True):
        is_scalars = isinstance(truths[0], np.integer) and type(truths) is list
        actual = results(loss, place(ops, guesses), truths if is_scalars else place(ops, truths))
        assert_close(host(actual), host(reference))
        assert actual[2].dtype == reference[2].dtype
        np.testing.assert_equal(results(loss, guesses, truths), reference)


def doubled(method):
    return wraps(method)(lambda *arguments: 2 * method(*arguments))


@pytest.mark.parametrize("where", ["subclass", "object", "class before", "class after"])
@pytest.mark.parametrize(
    ("owner", "name"),
    [(Categorical, "get_grad"), (Categorical, "_get_loss_from_grad"), (L2Distance, "get_grad")]
    + [(CosineDistance, "get_similarity"), (Sequences, "_get_loss_from_grad")],
)
def test_a_replaced_method_is_called(device, monkeypatch, owner, name, where):
    def total(ops):
        with monkeypatch.context() as patch:
            if where == "class before":
                patch.setattr(owner, name, doubled(vars(owner)[name]))
            if ops is None:
                ops = activate(device)
            loss = (
                type("Custom", (owner,), {name: doubled(vars(owner)[name])})()
                if where == "subclass"
                else owner()
            )
            if where == "object":
                setattr(loss, name, doubled(getattr(loss, name)))
            if where == "class after":
                patch.setattr(owner, name, doubled(vars(owner)[name]))
            pair = place(ops, (GOOD, ONE_HOT))
            totals = [] if owner is Sequences else [float(loss(*pair)[1])]
            if owner in (Categorical, Sequences):
                outer = loss if owner is Sequences else Sequences()
                if owner is Categorical:
                    outer.cc, loss.normalize = loss, False
                totals.append(float(outer.get_loss([pair[0]], [pair[1]])))
        deactivate()
        return totals

    assert_close(total(NumpyOps()), total(None))


def test_a_subclass_that_only_adds_takes_the_kernels(device):
    check(device, type("Named", (Categorical,), {"title": "mine"})(), GOOD, LABELS)


def test_deactivate_gives_thinc_its_methods_back(device, monkeypatch):
    def all_methods():
        return [dict(vars(owner)) for owner in CLASSES]

    before = all_methods()
    activate(device)
    assert all(now != earlier for now, earlier in zip(all_methods(), before, strict=True))
    deactivate()
    assert all_methods() == before
    monkeypatch.setattr(gpu, "problem", lambda gpu_id=None: "there is no card")
    with pytest.warns(RuntimeWarning, match="on the CPU"):
        activate()
    assert all_methods() == before


def test_an_unchecked_thinc_keeps_its_losses_with_one_warning(monkeypatch):
    assert stand_ins.source_digest() in stand_ins.CHECKED_SOURCES
    monkeypatch.setattr(stand_ins, "CHECKED_SOURCES", set())
    before = L2Distance.get_grad
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        activate("emulator")
        activate("emulator")
    assert ["leaves the losses to thinc" in str(warning.message) for warning in caught] == [True]
    assert L2Distance.get_grad is before


def test_arrays_on_another_card_go_to_thinc(monkeypatch):
    guesses, truths = place(activate("emulator"), (GOOD, ONE_HOT))
    monkeypatch.setattr(EmulatorOps, "_has_several_cards", True)
    monkeypatch.setattr(gpu, "current_card", lambda: 0)
    monkeypatch.setattr(gpu, "card_of", lambda array: int(array is truths))
    assert counted(lambda: L2Distance()(guesses, guesses)) == {"launches": 1}
    assert counted(lambda: L2Distance()(guesses, truths))["launches"] == 0
    assert counted(lambda: Sequences()([guesses], [truths]))["launches"] == 0


def test_the_gradients_of_sequences_are_one_matrix(device):
    ops = activate(device)
    gradients = Sequences().get_grad(*place(ops, batch("one-hot", [3, 1, 8])))
    assert adjacent_rows(ops._device, gradients, (12, 5)) is not None


@pytest.mark.parametrize("form", FORMS)
def test_work_does_not_grow_with_the_number_of_sequences(form):
    ops, counts = activate("emulator"), []
    for lengths, view in product([[500] * 2, [10] * 100], [lambda array: array, reversed_in_memory]):
        guesses, truths = batch(form, lengths)
        pair = walk(place(ops, guesses), view), truths if "host" in form else place(ops, truths)
        counts.append(counted(lambda pair=pair: Sequences(names=NAMES)(*pair)))
    assert counts[:2] == counts[2:]
    assert counts[0]["waits"] == 1 and counts[0]["stray_launches"] == 0
    assert counts[0]["launches"] == (4 if form.startswith("uint") else 2)


def test_a_small_batch_is_one_launch():
    ops = activate("emulator")
    guesses, truths = place(ops, (probabilities(128, 10), probabilities(129, 10)))
    for name in METHODS:
        work = getattr(Categorical(), name)
        assert counted(lambda work=work: work(guesses, truths[1:])) == {"launches": 1, "waits": 1}
    for loss in (L2Distance(), CosineDistance(ignore_zeros=True)):
        assert counted(lambda loss=loss: loss(guesses, truths[1:])) == {"launches": 1}


def test_with_numpy_arrays_the_emulator_gives_a_scalar_as_thinc_does():
    script = """
import numpy, ops_plugin, thinc.api
counts = ops_plugin.activate("emulator")._device.counts
_, loss = thinc.api.SequenceCategoricalCrossentropy()([numpy.full((1, 2), 0.5, "f")], [numpy.array([1])])
print(repr(loss), counts["launches"])
"""
    environment = {name: value for name, value in os.environ.items() if name != "CUDA_OPS_STRICT_EMULATOR"}
    printed = subprocess.check_output([sys.executable, "-c", script], env=environment, text=True)
    assert printed.split() == ["np.float32(0.5)", "1"]
