"""Whether the upstream files that a fast form restates are still ones that it was checked against.

spaCy ships its Cython sources too. A version number would say less: most releases leave these files alone.
"""

import hashlib
import json
from collections.abc import Iterable
from functools import cache
from importlib.util import find_spec
from pathlib import Path

from .versions import CHECKED_VERSIONS, fits, installed_version, mending_command

# For each file, the digests of the versions that our tests have passed on.
CHECKED = Path(__file__).with_name("checked_sources.json")

# The lemmatizers that ask pymorphy.
PYMORPHY_LEMMATIZERS = "RussianLemmatizer", "UkrainianLemmatizer"
# Each lemmatizer's module.
LEMMATIZERS = {
    "Lemmatizer": "spacy.pipeline.lemmatizer",
    "CatalanLemmatizer": "spacy.lang.ca.lemmatizer",
    "DutchLemmatizer": "spacy.lang.nl.lemmatizer",
    "EnglishLemmatizer": "spacy.lang.en.lemmatizer",
    "FrenchLemmatizer": "spacy.lang.fr.lemmatizer",
    "GreekLemmatizer": "spacy.lang.el.lemmatizer",
    "HaitianCreoleLemmatizer": "spacy.lang.ht.lemmatizer",
    "IrishLemmatizer": "spacy.lang.ga.lemmatizer",
    "ItalianLemmatizer": "spacy.lang.it.lemmatizer",
    "MacedonianLemmatizer": "spacy.lang.mk.lemmatizer",
    "PolishLemmatizer": "spacy.lang.pl.lemmatizer",
    "RussianLemmatizer": "spacy.lang.ru.lemmatizer",
    "SpanishLemmatizer": "spacy.lang.es.lemmatizer",
    "UkrainianLemmatizer": "spacy.lang.uk.lemmatizer",
}
CURATED_ENCODER_MODULES = [
    f"curated_transformers.models.{name}"
    for name in (
        *("activations", "albert.encoder", "albert.layer_group", "attention", "bert.embeddings"),
        *("bert.encoder", "bert.layer", "curated_transformer", "roberta.embeddings", "roberta.encoder"),
    )
]
# The models that have a packed form, with their modules. Each is checked only if a pipeline has it.
HUGGING_FACE_MODELS = {
    "BertModel": "transformers.models.bert.modeling_bert",
    "DistilBertModel": "transformers.models.distilbert.modeling_distilbert",
    "RobertaModel": "transformers.models.roberta.modeling_roberta",
    "XLMRobertaModel": "transformers.models.xlm_roberta.modeling_xlm_roberta",
}
HUGGING_FACE_SHARED_MODULE = "transformers.activations"


def source_of(module: str) -> str:
    """The name of the file of a Python module outside spaCy."""
    package, _, rest = module.partition(".")
    return f"{package}:{rest.replace('.', '/')}.py"


def digest(path: Path) -> str:
    # Reading as text evens out the line endings of wheels built on Windows.
    return hashlib.sha256(path.read_text(encoding="utf-8").encode()).hexdigest()[:16]


def installed_path(name: str) -> Path:
    """A file of another package than spaCy is named as package:path. Finding it imports nothing."""
    package, _, path = name.rpartition(":")
    spec = find_spec(package or "spacy")
    if spec is None or spec.origin is None:
        raise FileNotFoundError(name)
    return Path(spec.origin).parent / path


@cache
def _checked_digests() -> dict[str, list[str]]:
    return json.loads(CHECKED.read_text(encoding="utf-8"))


@cache
def is_checked(name: str) -> bool:
    try:
        return digest(installed_path(name)) in _checked_digests()[name]
    except (OSError, UnicodeDecodeError):
        return False


def changed_sources(names: Iterable[str]) -> list[str]:
    return [name for name in names if not is_checked(name)]


def _package_of(name: str) -> str:
    """As pip names it."""
    return name.rpartition(":")[0].replace("_", "-") or "spacy"


def sources_of_package(package: str) -> list[str]:
    return [name for name in _checked_digests() if _package_of(name) == package]


def source_obstacle(names: Iterable[str]) -> str | None:
    """Why a fast form that restates these files cannot be used, and the command that mends that."""
    changed = changed_sources(names)
    if not changed:
        return None
    package = _package_of(changed[0])
    version = installed_version(package)
    if fits(version, CHECKED_VERSIONS[package]):
        cause = f"{package}'s {changed[0].rpartition(':')[2]} has been edited"
    else:
        cause = f"{package} {version} has code that we have not checked"
    return f"{cause} (to mend that, run `{mending_command(package)}`)"
