"""Trains a tiny pipeline, and reads its losses, gradients and weights."""

from contextlib import contextmanager
from unittest import mock

import numpy as np
from fusion import compare
from thinc.api import Adam, fix_random_seed
from tiny_pipelines import examples, models, modules
from tiny_vocabularies import TEXTS

from ops_plugin.nlp.components.parser import state_scorer


@contextmanager
def without_parser_dropout():
    """spaCy drops a parser's hidden units whatever the config says."""
    with (
        mock.patch(
            "thinc.backends.ops.Ops.get_dropout_mask", lambda ops, shape, rate: ops.alloc_f(shape) + 1
        ),
        mock.patch.object(state_scorer, "HIDDEN_DROPOUT", 0),
    ):
        yield


def adam(**settings):
    # With the usual epsilon, Adam makes a whole step of a gradient that is only rounding.
    return Adam(0.01, eps=1e-2, **settings)


def update(nlp, texts=TEXTS, sgd=False, seed=0, **options):
    fix_random_seed(seed)
    with without_parser_dropout():
        losses = nlp.update(examples(nlp, texts), sgd=sgd, **options)
    return {name: float(loss) for name, loss in losses.items()}


def train(nlp, optimizer, texts=TEXTS, **options):
    """A step as in `spacy train`. `nlp.update(sgd=...)` steps a transformer before its backward pass."""
    losses = update(nlp, texts, **options)
    for _, component in nlp.pipeline:
        component.finish_update(optimizer)
    return losses


def _tensors(nlp, read):
    found = {}
    for i, module in enumerate(modules(nlp)):
        for name, parameter in module.named_parameters():
            if (tensor := read(parameter)) is not None:
                # Softmax ignores the keys' bias, so its gradient is rounding alone. It is judged on the scale
                # of the queries' bias, as it is in a module where they are one tensor.
                key = f"{i} {name}".replace("key.bias", "query.bias").replace("k_lin.bias", "q_lin.bias")
                found.setdefault(key, []).append(tensor.detach().cpu().numpy())
    return {key: np.concatenate(arrays) for key, arrays in found.items()}


def transformer_gradients(nlp):
    return _tensors(nlp, lambda parameter: parameter.grad)


def transformer_weights(nlp):
    return _tensors(nlp, lambda parameter: parameter)


def gradients(nlp):
    return {"transformer": transformer_gradients(nlp), "heads": list(map(compare.gradients, models(nlp)))}


def weights(nlp):
    return {"transformer": transformer_weights(nlp), "heads": list(map(compare.weights, models(nlp)))}


def flat(tensors):
    return np.concatenate([each.ravel() for each in tensors.values()])


def one_update(nlp, texts=TEXTS, **options):
    return {"losses": update(nlp, texts, **options), **gradients(nlp)}
