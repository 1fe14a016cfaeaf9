"""What was written against a release keeps working, and what was saved with one still opens."""

import json
import zipfile
from pathlib import Path

import numpy as np
import pytest
import spacy
from thinc.api import Config, use_ops

import ops_plugin

from . import saved, surface

RELEASES = sorted(path.parent for path in Path(__file__).parent.glob("*/surface.json"))
PLACES = ["cpu", "emulator", pytest.param("gpu", marks=pytest.mark.gpu)]


@pytest.fixture(params=RELEASES, ids=lambda folder: folder.name)
def release(request):
    yield request.param
    ops_plugin.deactivate()


@pytest.fixture
def unpacked(release, tmp_path):
    with zipfile.ZipFile(release / "saved.zip") as archive:
        archive.extractall(tmp_path)
    return tmp_path


def answers(release, kind):
    return json.loads((release / "answers.json").read_text())[kind]


def test_the_first_release_is_pinned():
    assert "81f38f0" in [folder.name for folder in RELEASES]


def test_the_public_surface_only_grows(release):
    released = json.loads((release / "surface.json").read_text())
    assert list(surface.breaks(released, surface.describe())) == []


@pytest.mark.parametrize(
    ("changed", "is_break"),
    [
        (lambda a, b=1, c=2, *, d=3: None, False),
        (lambda a, c=2, b=1: None, True),
        (lambda a, b=2: None, True),
        (lambda a, *, b=1: None, True),
        (lambda x, b=1: None, True),
        (lambda a, b=1, *, c: None, True),
    ],
)
def test_which_changes_count_as_breaks(changed, is_break):
    old, new = ({"f": surface.parameters_of(function)} for function in (lambda a, b=1: None, changed))
    assert bool(list(surface.breaks(old, new))) == is_break
    assert list(surface.breaks(old, {})) == ["f is gone"]


@pytest.mark.parametrize("place", PLACES)
def test_a_saved_pipeline_annotates_the_same(release, unpacked, place):
    if place == "cpu":
        with use_ops("cpu"):
            without_hooks = {"nlp.before_creation": None, "nlp.after_pipeline_creation": None}
            nlp = spacy.load(unpacked / "pipeline", config=without_hooks)
    else:
        nlp = spacy.load(unpacked / "pipeline", config={"nlp.before_creation.device": place})
        assert "ner: decodes in a kernel" in ops_plugin.explain(nlp)
    assert saved.pipeline_answers(nlp) == answers(release, "pipeline")


@pytest.mark.parametrize("place", PLACES)
def test_a_saved_model_predicts_and_saves_the_same(release, unpacked, place):
    if place != "cpu":
        ops_plugin.activate(place)
    model = saved.build_model(Config().from_disk(unpacked / "model.cfg")).from_disk(unpacked / "model.bin")
    if place != "cpu":
        ops_plugin.accelerate(model)
    np.testing.assert_allclose(saved.model_answers(model), answers(release, "model"), atol=1e-5)
    assert model.to_bytes() == (unpacked / "model.bin").read_bytes()
