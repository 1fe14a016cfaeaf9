"""The fused optimizer step on the parameters of a PyTorch shim."""

import subprocess
import sys

import numpy as np
import pytest
from thinc import api
from thinc.api import Adam, Model, PyTorchGradScaler, PyTorchShim, use_ops

from ops_plugin import accelerate
from ops_plugin.device.emulator.device import emulator
from ops_plugin.fusion.optimizer import finish_update

from .compare import assert_close, counted, host, noise
from .test_optimizer import OPTIMIZERS, add_gradients, beta_safe, build, state

torch = pytest.importorskip("torch")
Parameter = torch.nn.Parameter
STOCK = Model.finish_update


def network(**others):
    """`others` make more parameters from the first, once that is where it will stay."""
    module = torch.nn.Module()
    # The first takes several blocks, and does not fill the last.
    for i, (name, shape) in enumerate({"first": (71, 71), "bias": (5,), "late": (3, 2)}.items()):
        module.register_parameter(name, Parameter(torch.tensor(noise(*shape, seed=i))))
    module.frozen = Parameter(torch.ones(4), requires_grad=False)
    module.to(api.get_torch_default_device())
    for name, make in others.items():
        module.register_parameter(name, make(module.first))
    return module


def wrapped(*shims):
    """It has weights of thinc's too."""
    return Model("wrapper", lambda model, X, is_train: (X, None), layers=[build()], shims=list(shims))


def add_torch_gradients(module, number):
    for i, (name, weights) in enumerate(module.named_parameters()):
        # Some tensors are clipped and some not, and one joins late, so step counts differ.
        if weights.requires_grad and (number or name != "late"):
            factor = torch.tensor(noise(*weights.shape, seed=10 * number + i) * 0.1).to(weights)
            (weights * factor).sum().backward()


def shim_state(shim, optimizer):
    stores = optimizer.mom1, optimizer.mom2, optimizer.averages or {}, optimizer.nr_update
    return {
        name: [None if t is None else t.detach().cpu().numpy().copy() for t in (weights, weights.grad)]
        + host([store.get((shim.id, name)) for store in stores])
        for name, weights in shim._model.named_parameters()
    }


def train(backend, steps, make_optimizer=OPTIMIZERS["L2"], make_shims=lambda: [PyTorchShim(network())]):
    with use_ops(backend):
        model, optimizer = wrapped(*make_shims()), beta_safe(make_optimizer)
        for number, step in enumerate(steps):
            add_gradients(model, number)
            for shim in model.shims:
                add_torch_gradients(shim._model, number)
            step(model, optimizer)
            optimizer.step_schedules()
        return state(model, optimizer), [shim_state(shim, optimizer) for shim in model.shims]


@pytest.fixture
def stepped_by_thinc(monkeypatch):
    """The names of the parameters that the optimizer itself was called on."""
    names, call = set(), api.Optimizer.__call__

    def noting(self, key, *arguments, **options):
        names.add(key[1])
        return call(self, key, *arguments, **options)

    monkeypatch.setattr(api.Optimizer, "__call__", noting)
    return names


@pytest.mark.parametrize("kind", OPTIMIZERS)
def test_matches_thinc(ops, kind, stepped_by_thinc):
    expected = train("numpy", [STOCK] * 4, OPTIMIZERS[kind])
    stepped_by_thinc.clear()
    assert_close(train(ops.name, [finish_update] * 4, OPTIMIZERS[kind]), expected)
    assert bool(stepped_by_thinc) == (kind in ("RAdam", "SGD", "subclass"))
    assert_close(train(ops.name, [STOCK, finish_update] * 2, OPTIMIZERS[kind]), expected)


class OwnStep(PyTorchShim):
    def finish_update(self, optimizer):
        super().finish_update(lambda *arguments: optimizer(*arguments, lr_scale=0.5))


def with_parameter(make):
    return lambda: [PyTorchShim(network(other=make))]


IN_SHIM = {"first", "bias", "late"}
EVERYTHING = {*IN_SHIM, "W", "b", "G"}
# How to make the shims, and what has to be left to thinc.
ODDITIES = {
    "one parameter with two names": (with_parameter(lambda W: W), set()),
    "unaligned": (with_parameter(lambda W: Parameter(W.detach().clone().view(-1)[1:])), set()),
    "two shims": (lambda: [PyTorchShim(network()), PyTorchShim(network())], set()),
    "float64": (with_parameter(lambda W: Parameter(W.detach().double())), {"other"}),
    "strided": (with_parameter(lambda W: Parameter(W.detach().clone()[:, 0])), {"other"}),
    "empty": (with_parameter(lambda W: Parameter(W.new_zeros(0))), {"other"}),
    "overlapping": (with_parameter(lambda W: Parameter(W.detach()[40:])), {*EVERYTHING, "other"}),
    "strided and tied": (with_parameter(lambda W: Parameter(W.detach()[:, 3])), {*EVERYTHING, "other"}),
    "two shims of a module": (lambda: [PyTorchShim(module) for module in [network()] * 2], EVERYTHING),
    "a step of its own": (lambda: [OwnStep(network())], IN_SHIM),
}


# PyTorch says this of the empty parameter, once it has been through NumPy.
@pytest.mark.filterwarnings("ignore:grad and param do not obey")
@pytest.mark.parametrize(("make_shims", "left_to_thinc"), ODDITIES.values(), ids=ODDITIES)
def test_odd_parameters(ops, make_shims, left_to_thinc, stepped_by_thinc, monkeypatch):
    # Neither of thinc's own backends can step all of these, so its step runs on ours.
    monkeypatch.setattr("thinc.backends.CupyOps", type(ops))
    expected = train(ops.name, [STOCK] * 3, make_shims=make_shims)
    stepped_by_thinc.clear()
    monkeypatch.setattr(emulator(), "reverse", True)
    assert_close(train(ops.name, [finish_update] * 3, make_shims=make_shims), expected)
    assert stepped_by_thinc == left_to_thinc


def test_an_overflow_skips_the_shims_step_and_lowers_the_scale(ops):
    def run(backend, step):
        scales = []

        def scaled_step(model, optimizer):
            scaler, gradient = model.shims[0]._grad_scaler, model.shims[0]._model.bias.grad
            if len(scales) == 1:
                gradient[0] = np.inf
                assert scaler.unscale([gradient])
            step(model, optimizer)
            scales.append(float(scaler._scale))

        def make_shims():
            return [PyTorchShim(network(), grad_scaler=PyTorchGradScaler(True, 8.0, growth_interval=2))]

        return train(backend, [scaled_step] * 4, make_shims=make_shims), scales

    expected = run("numpy", STOCK)
    assert expected[1] == [8, 4, 4, 8]
    assert_close(run(ops.name, finish_update), expected)


def test_an_accelerated_wrapper_takes_two_launches_and_keeps_its_tensors(emulator_ops):
    with use_ops(emulator_ops.name):
        module, optimizer = network(), Adam(0.01)
        model = accelerate(api.chain(build(), api.PyTorchWrapper(module)))
        add_gradients(model, 1)
        add_torch_gradients(module, 1)
        gradient, before = module.first.grad, module.first.detach().clone()
        assert counted(lambda: model.finish_update(optimizer)) == {"launches": 2, "uploads": 1}
    assert module.first.grad is gradient and not gradient.any()
    assert (module.first != before).all()


def test_a_model_without_a_shim_needs_no_pytorch():
    script = """
import sys
sys.modules["torch"] = None
import ops_plugin
from thinc.api import Adam, Linear
ops = ops_plugin.activate("emulator")
model = ops_plugin.accelerate(Linear(2, 2).initialize())
model.inc_grad("b", ops.asarray1f([1, 1]))
model.finish_update(Adam(0.01))
assert model.get_param("b").all()
"""
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.gpu
def test_parameters_on_the_host_take_thincs_step(gpu_ops, stepped_by_thinc):
    expected = train("numpy", [STOCK] * 2)
    stepped_by_thinc.clear()
    found = train(
        gpu_ops.name, [finish_update] * 2, make_shims=lambda: [PyTorchShim(network(), device="cpu")]
    )
    assert_close(found, expected)
    assert stepped_by_thinc == IN_SHIM


@pytest.mark.gpu
@pytest.mark.parametrize("late", ["PyTorch", "CuPy"])
def test_a_stream_of_the_callers_keeps_its_order_with_pytorchs(gpu_ops, late):
    with use_ops(gpu_ops.name):
        module, optimizer = network(), Adam(0.5, eps=0.0)
        model = wrapped(PyTorchShim(module))
        # Compiling or loading a kernel would outlast the delay, or wait for it.
        add_torch_gradients(module, 0)
        finish_update(model, Adam(0.0))
        module.bias.grad.fill_(0)
        expected = module.bias.detach().cpu().numpy() - 0.5
        stream = gpu_ops.xp.cuda.Stream(non_blocking=True)
        delayed = torch.cuda.ExternalStream(stream.ptr) if late == "CuPy" else torch.cuda.current_stream()
        with torch.cuda.stream(delayed):
            torch.cuda._sleep(10**9)
        module.bias.grad.fill_(0.1)
        with stream:
            finish_update(model, optimizer)
        assert_close(module.bias.detach().cpu().numpy(), expected)
