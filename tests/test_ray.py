"""The Ray Data stage, on a real Ray that talks to nothing but this machine's loopback address."""

import importlib
import os
import sys
import tempfile
from pathlib import Path
from unittest.mock import Mock

import pytest
import spacy
from rich.progress import Progress
from spacy.tokens import Doc

from ops_plugin import ray_data, to_arrow
from ops_plugin.cli.sample import sample_docs, train_sample_pipeline
from ops_plugin.ray_data import annotate

# A component that signs each doc with what its actor can see. The text "kill N" kills the first N to meet it.
PROBE = """
import os, signal, uuid
from pathlib import Path
import ray
from spacy.language import Language
from ops_plugin import explain

@Language.factory("probe")
def create_probe(nlp, name):
    load = uuid.uuid4().hex

    def probe(doc):
        if doc.text.startswith("kill "):
            deaths = Path.home() / "deaths"
            if len(deaths.read_text()) < int(doc.text.removeprefix("kill ")):
                deaths.write_text(deaths.read_text() + "x")
                os.kill(os.getpid(), signal.SIGKILL)
        ops = nlp.get_pipe("tagger").model.ops
        doc.user_data.update(
            load=load,
            process=os.getpid(),
            backend=ops.name,
            fused="decodes in a kernel" in explain(nlp),
            gpus=ray.get_runtime_context().get_assigned_resources().get("GPU", 0),
        )
        if ops.device_type == "gpu":
            limit = ops.xp.get_default_memory_pool().get_limit()
            doc.user_data["pool"] = limit / ops.xp.cuda.Device().mem_info[1]
        return doc

    return probe
"""
CENSOR = """
import spacy

NAMES = set()

@spacy.Language.factory("censor_for_ray")
def create_censor(nlp, name):
    n_names = len(NAMES)

    def censor(doc):
        kept = " ".join(token.text for token in doc if token.text not in NAMES)
        doc.user_data.update({"kept": kept, "names at load": n_names})
        return doc

    return censor

def load(**options):
    nlp = spacy.blank("xx")
    nlp.add_pipe("censor_for_ray")
    return nlp
"""


@pytest.fixture(scope="module")
def home():
    # pytest's own folders have paths too long for Ray's sockets.
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        yield Path(folder)


@pytest.fixture(scope="module")
def ray(home):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("RAY_USAGE_STATS_ENABLED", "0")
        # On Linux too, this binds Ray to loopback and stops it looking for its outward address.
        patch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")
        # Even with usage statistics and the dashboard off, Ray asks three clouds' metadata servers
        # where it is, unless it finds this file.
        cluster_config = home / "ray_bootstrap_config.yaml"
        cluster_config.write_text("provider: {type: local}\n")
        patch.setenv("XDG_CACHE_HOME", os.environ.get("XDG_CACHE_HOME") or str(Path.home() / ".cache"))
        patch.setenv("HOME", str(home))
        patch.setenv("PYTHONPATH", str(home), prepend=os.pathsep)
        # On a card too, importing PyTorch would take most of each actor's start.
        patch.setenv("HIDDEN_PACKAGES", "torch", prepend=" ")

        ray = pytest.importorskip("ray")
        from ray._common.usage import usage_lib

        # Start nothing if a new Ray has dropped one of these switches.
        patch.setattr(usage_lib, "get_cloud_from_metadata_requests", Mock(return_value="probed"))
        assert usage_lib.get_cluster_config_to_report(str(cluster_config)).cloud_provider == "local"
        assert not usage_lib.usage_stats_enabled()
        assert not ray._private.ray_constants.ENABLE_RAY_CLUSTER, "ray was imported before this fixture"

        # Ray takes these counts on trust. Looking for TPUs can also ask a metadata server.
        ray.init(
            address="local",
            num_cpus=3,
            num_gpus=1,
            resources={"TPU": 0},
            object_store_memory=200 * 2**20,
            include_dashboard=False,
            _temp_dir=str(home),
        )
        try:
            assert [node["NodeManagerAddress"] for node in ray.nodes()] == ["127.0.0.1"]
            yield ray
        finally:
            ray.shutdown()


@pytest.fixture(scope="module")
def nlp():
    return train_sample_pipeline(Progress(disable=True))


@pytest.fixture(scope="module")
def pipeline(nlp, home):
    """`nlp` with the probe added, as a package on the actors' path."""
    nlp.to_disk(home / "model")
    (home / "probed.py").write_text(
        f"{PROBE}\n"
        "def load(**options):\n"
        "    import spacy\n"
        f"    nlp = spacy.load({str(home / 'model')!r})\n"
        "    nlp.add_pipe('probe')\n"
        "    return nlp\n"
    )
    (home / "probed-1.dist-info").mkdir()
    (home / "probed-1.dist-info/METADATA").write_text("Name: probed\nVersion: 1\n")
    return "probed"


@pytest.fixture
def deaths(home):
    """A file that gains a letter for each actor that the probe kills."""
    (home / "deaths").write_text("")
    return home / "deaths"


@pytest.mark.parametrize(
    ("device", "backend"), [("emulator", "cuda-emulator"), pytest.param("gpu", "cuda", marks=pytest.mark.gpu)]
)
def test_two_actors_share_a_card_survive_a_death_and_give_spacys_annotations(
    ray, nlp, pipeline, device, backend, deaths
):
    texts = [*(doc.text for doc in sample_docs(nlp.vocab)[:22]), "", " ", "kill 1"]
    dataset = ray.data.from_items([{"id": i, "body": text} for i, text in enumerate(texts)])
    options = {"workers": 2, "gpus_per_worker": 0.5, "batch_size": 4, "text_column": "body"}
    rows = annotate(dataset, pipeline, device=device, **options).take_all()

    rows.sort(key=lambda row: row["id"])
    assert [(row["id"], row["body"]) for row in rows] == list(enumerate(texts))
    docs = [Doc(spacy.Vocab()).from_bytes(row["doc"]) for row in rows]
    assert [doc.to_json() for doc in docs] == [doc.to_json() for doc in nlp.pipe(texts)]
    assert any(doc.ents for doc in docs)

    def seen(key):
        return {doc.user_data[key] for doc in docs}

    assert (seen("backend"), seen("fused"), seen("gpus")) == ({backend}, {True}, {0.5})
    assert deaths.read_text() == "x"
    assert len(seen("load")) == len(seen("process")) <= 3
    if device == "gpu":
        assert list(seen("pool")) == [pytest.approx(0.5)]


def test_columns_are_those_of_to_arrow_and_bad_rows_can_be_recorded(ray, nlp, pipeline):
    texts = [*(doc.text for doc in sample_docs(nlp.vocab)[:5]), None, ""]
    dataset = ray.data.from_items([{"id": i, "text": text} for i, text in enumerate(texts)])
    options = {"columns": ["words", "heads", "ents"], "on_error": "record"}
    rows = annotate(dataset, pipeline, device="emulator", batch_size=3, **options).take_all()
    rows.sort(key=lambda row: row["id"])
    assert [(row.pop("id"), row.pop("text")) for row in rows] == list(enumerate(texts))
    assert rows == to_arrow(nlp, texts, **options).to_pylist()
    assert rows[5]["error"] == "TypeError: the text is null" and any(row["ents"] for row in rows)


def test_an_actor_gets_the_data_that_the_driver_put_in_a_components_module(ray, home, monkeypatch):
    (home / "censoring.py").write_text(CENSOR)
    (home / "censoring-1.dist-info").mkdir()
    (home / "censoring-1.dist-info/METADATA").write_text("Name: censoring\nVersion: 1\n")
    monkeypatch.syspath_prepend(home)
    importlib.import_module("censoring").NAMES.add("Ann")
    (row,) = annotate(
        ray.data.from_items([{"text": "Ann met Bo"}]), "censoring", device="emulator"
    ).take_all()
    assert Doc(spacy.Vocab()).from_bytes(row["doc"]).user_data == {"kept": "met Bo", "names at load": 1}


def test_a_row_that_keeps_killing_its_actor_fails_the_job(ray, pipeline, deaths):
    from ray.experimental.internal_kv import _internal_kv_list

    texts = ["One.", "Two.", "Three.", "Four.", "kill 9", "Six."]
    # Both batches are in one block, so the first succeeds again before each death in the second.
    rows = [{"id": i, "text": text} for i, text in enumerate(texts)]
    dataset = ray.data.from_items(rows, override_num_blocks=1)
    with pytest.raises(Exception, match="killed its actor 3 times, the last time on the row {'id': 4,"):
        annotate(dataset, pipeline, device="emulator", batch_size=3).take_all()
    assert deaths.read_text() == "xxx"
    assert _internal_kv_list("ops_plugin/") == []


def test_a_pipeline_that_does_not_load_is_named(ray, tmp_path):
    dataset = ray.data.from_items([{"text": "one"}])
    with pytest.raises(Exception, match="Can't find model .*absent"):
        annotate(dataset, tmp_path / "absent", device="emulator").take_all()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"text_column": "body"}, "no column 'body'.* 'id', 'text'"),
        ({"doc_column": "id"}, "already has a column 'id'"),
        ({"columns": ["word"]}, "no column 'word'. The columns are words,"),
        ({"on_error": "skip"}, "on_error must be"),
        ({"dataset": ["one"]}, "must be a ray.data.Dataset, not list"),
        ({"pipeline": spacy.blank("en")}, "name or path .* not English"),
        ({"workers": 0}, "workers must be"),
        ({"batch_size": 2.5}, "batch_size must be"),
        ({"gpus_per_worker": 2}, "at most 1"),
        ({"gpus_per_worker": 0}, "above 0"),
        ({"device": "auto"}, "device must be"),
        ({"precision": "half"}, "precision must be"),
    ],
)
def test_bad_arguments_are_refused_before_any_actor_starts(ray, options, message):
    dataset = ray.data.from_items([{"id": 1, "text": "one"}])
    with pytest.raises((TypeError, ValueError), match=message):
        annotate(**{"dataset": dataset, "pipeline": "blank:en", **options})


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "ray", None)
    with pytest.raises(ImportError, match=r'needs ray. Run: pip install "ray\[data\]" spacy'):
        annotate(None, "blank:en")


def test_the_manuals_example(ray, pipeline, monkeypatch, capsys):
    text = (Path(__file__).parent.parent / "docs" / "corpora.md").read_text()
    code = text.partition("```python\nimport ray")[2].partition("```")[0]
    on_emulator = lambda texts, _, **options: annotate(texts, pipeline, device="emulator", **options)  # noqa: E731
    monkeypatch.setattr(ray_data, "annotate", on_emulator)
    exec(f"import ray{code}", {})
    assert {"1", "2"} <= {line.split(" ")[0] for line in capsys.readouterr().out.splitlines()}
