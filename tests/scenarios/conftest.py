import pytest
from rich.progress import Progress

import ops_plugin
from ops_plugin.cli.sample import train_sample_pipeline


@pytest.fixture(scope="session")
def trained_folder(tmp_path_factory):
    """A small tagger, parser and entity recognizer."""
    folder = tmp_path_factory.mktemp("trained")
    train_sample_pipeline(Progress(disable=True)).to_disk(folder)
    return str(folder)


@pytest.fixture(params=["emulator", pytest.param("gpu", marks=pytest.mark.gpu)])
def device(request):
    yield request.param
    ops_plugin.deactivate()
