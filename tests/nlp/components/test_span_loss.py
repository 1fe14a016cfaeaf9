"""The span classifier's loss against spaCy's, on random spans and tokenizations."""

import random
from itertools import pairwise

import numpy as np
import pytest
from fusion import pipelines as p
from fusion.compare import assert_close, host
from spacy.tokens import Doc, Span
from spacy.training import Example
from thinc.api import Ragged

from ops_plugin import accelerate, activate


def random_bounds(rng, length, count):
    starts = [rng.randrange(length) for _ in range(count if length else 0)]
    return [(start, min(start + rng.randint(1, 2), length)) for start in starts]


def random_doc(rng, vocab, text):
    cuts = [0, *(i for i in range(1, len(text)) if (i % 2 == 0) != (rng.random() < 0.1)), len(text)]
    words = [text[start:stop] for start, stop in pairwise(cuts) if text]
    return Doc(vocab, words, [False] * len(words))


def loss_or_error(nlp, seed):
    """Spans repeat among the gold ones and among the suggested ones, and some have a label with no class."""
    rng, pipe, examples, bounds = random.Random(seed), nlp.pipeline[-1][1], [], []
    for length in (rng.randint(1, 16), 0, rng.randint(1, 16)):
        predicted, gold = (random_doc(rng, nlp.vocab, "abcdefghijklmnop"[:length]) for _ in range(2))
        labels = [*pipe.labels * 20, "no class"]
        if rng.random() < 0.9:
            found = random_bounds(rng, len(gold), rng.randrange(8))
            gold.spans[pipe.key] = [Span(gold, *each, rng.choice(labels)) for each in found]
        examples.append(Example(predicted, gold))
        bounds.append(random_bounds(rng, len(predicted), rng.randint(1, 12)))
    ops = pipe.model.ops
    spans = Ragged(ops.asarray2i(sum(bounds, [])), ops.asarray1i(list(map(len, bounds))))
    shape = len(spans.data), len(pipe.labels) + pipe.add_negative_label
    scores = ops.asarray(np.random.default_rng(seed).random(shape, "float32"))
    try:
        return host(pipe.get_loss(examples, (spans, scores)))
    except KeyError as error:
        return str(error)


@pytest.mark.parametrize("pipe", [p.spancat(), p.spancat("spancat_singlelabel", negative_weight=0.5)])
def test_the_loss_is_spacys(device, pipe):
    stock = p.initialized(p.blank([pipe]))
    expected = [loss_or_error(stock, seed) for seed in range(150)]
    assert "'no class'" in [each for each in expected if isinstance(each, str)]
    activate(device)
    nlp = accelerate(p.initialized(p.blank([pipe])))
    assert_close([loss_or_error(nlp, seed) for seed in range(150)], expected)
