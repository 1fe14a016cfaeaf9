"""Learn XOR with a backend and a layer that a thinc config names, where spaCy is not installed."""

from importlib.util import find_spec

import numpy
from thinc.api import Config, fix_random_seed, registry

import ops_plugin

CONFIG = """
[model]
@layers = "chain.v1"

[model.*.hidden]
@layers = "Linear.v1"
nO = 16
nI = 2

[model.*.activation]
@layers = "ops_plugin.PReLU.v1"

[model.*.output]
@layers = "Softmax.v2"
nO = 2
nI = 16

[optimizer]
@optimizers = "Adam.v1"
learn_rate = 0.05
"""

assert find_spec("spacy") is None
ops_plugin.activate("emulator")
fix_random_seed(0)
resolved = registry.resolve(Config().from_str(CONFIG))
X = numpy.array([[0, 0], [0, 1], [1, 0], [1, 1]], "float32")
Y = numpy.eye(2, dtype="float32")[[0, 1, 1, 0]]
model = ops_plugin.accelerate(resolved["model"].initialize(X, Y))
assert {node.ops.name for node in model.walk()} == {"cuda-emulator"}

for _ in range(100):
    guesses, backprop = model.begin_update(X)
    backprop(guesses - Y)
    model.finish_update(resolved["optimizer"])
assert abs(model.predict(X) - Y).max() < 0.1
