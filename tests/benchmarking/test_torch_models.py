"""The PyTorch models that the benchmarks time are thinc's models."""

import numpy as np
import pytest

pytest.importorskip("torch")

from benchmarks.workloads.thinc_models import models, torch_models
from benchmarks.workloads.thinc_models.tasks import TASKS
from benchmarks.workloads.thinc_models.trainers import ThincTrainer, TorchTrainer


# thinc gets the gradients of the BiLSTM wrong.
@pytest.mark.parametrize("name", ["MLP", "attention classifier", "CNN tagger"])
def test_both_learn_the_same(name, monkeypatch):
    for module in (models, torch_models):
        monkeypatch.setattr(module, "DROPOUT", 0.0)
    task, guesses = TASKS[name], []
    batches = [task.make_batch(np.random.default_rng(seed), 16) for seed in range(4)]
    for trainer in (ThincTrainer(task, is_accelerated=False), TorchTrainer(task, "cpu")):
        for batch in batches:
            trainer.step(*trainer.upload(batch))
        guesses.append(trainer.guesses_and_truths(batches[0])[0])
    assert guesses[0].std() > 0.002
    np.testing.assert_allclose(guesses[1], guesses[0], atol=guesses[0].std() / 20)
