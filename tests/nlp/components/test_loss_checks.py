"""The token classifiers refuse the scores that spaCy's refuse, with its errors."""

import numpy as np
import pytest
from fusion import pipelines as p
from fusion.compare import randomize
from thinc.api import Linear, with_array

from ops_plugin import accelerate, activate

CLASSIFIERS = {pipe[0]: pipe for pipe in p.components()[:4]}


def message_of(call):
    with pytest.raises(ValueError) as caught:
        call()
    return str(caught.value)


@pytest.mark.parametrize("name", CLASSIFIERS)
def test_a_model_that_gives_logits(device, name):
    def work(prepare):
        nlp = p.initialized(p.blank([CLASSIFIERS[name]]))
        model = nlp.get_pipe(name).model
        softmax = model.get_ref("softmax")
        linear = Linear(softmax.get_dim("nO"), softmax.get_dim("nI")).initialize()
        model.layers[-1] = with_array(randomize(linear))
        message = message_of(lambda: prepare(nlp).update(p.examples(nlp), sgd=False))
        assert not any(node.has_grad(param) for node in model.walk() for param in node.param_names)
        return message

    expected = work(lambda nlp: nlp)
    activate(device)
    assert work(accelerate) == expected and "[0,1]" in expected


@pytest.mark.parametrize("name", CLASSIFIERS)
@pytest.mark.parametrize("value", [-0.01, 1.01, np.inf, np.nan])
def test_one_bad_score(device, name, value):
    def work(prepare):
        nlp = prepare(p.initialized(p.blank([CLASSIFIERS[name]])))
        pipe, examples = nlp.get_pipe(name), p.examples(nlp, [7, 12])
        scores = [np.full((len(example), len(pipe.labels)), 0.1, "float32") for example in examples]
        scores[-1][-1, -1] = value
        return message_of(lambda: pipe.get_loss(examples, list(map(pipe.model.ops.asarray, scores))))

    expected = work(lambda nlp: nlp)
    activate(device)
    assert work(accelerate) == expected
