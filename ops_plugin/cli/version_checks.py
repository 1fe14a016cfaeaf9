"""What `doctor` finds of the packages that the plugin depends on, CUDA's aside. It imports none of them."""

import importlib.metadata
import platform
from collections.abc import Iterator

from packaging.requirements import Requirement

from .. import __version__
from ..device.cuda import packages
from ..device.cuda.advice import pip_command
from ..device.cuda.diagnosis import Finding
from ..upstream.sources import changed_sources, sources_of_package
from ..upstream.versions import WRAPPED, fits, installed_version, mending_command

# These restate setup.cfg, and a test compares them with it.
REQUIRED = {"numpy": ">=2.0", "thinc": ">=8.3.12,<10.1,!=9.*"}
OPTIONAL = {"pyarrow": ">=17", "ray": ">=2.61,<3"}
PYTORCH = ">=2.4"
# On PyPI, later ones are for CUDA 13.
_PYTORCH_FOR_CUDA_12 = "<2.11"


def check_versions() -> Iterator[Finding]:
    yield Finding("Python", platform.python_version())
    yield Finding("thinc-cuda-ops", __version__)
    for package, needed in REQUIRED.items():
        yield _check_range(package, needed)
    yield _check_sources("spacy")._replace(name="spaCy")
    for package, library in WRAPPED.items():
        yield _check_sources(package)
        if installed_version(package):
            yield _check_sources(library)
    if pytorch := packages.pytorch():
        yield _check_pytorch(pytorch)
    for package, needed in OPTIONAL.items():
        if installed_version(package):
            # It may be here for another program, so a version that does not suit us is no failure.
            yield _check_range(package, needed)._replace(fix=None)


def _check_range(package: str, needed: str) -> Finding:
    version = installed_version(package)
    if fits(version, needed):
        return Finding(package, str(version))
    fix = f"run `{pip_command('install', package + needed)}`"
    return Finding(package, f"{version or 'not installed'}, but the plugin is made for {needed}", fix)


def _check_sources(package: str) -> Finding:
    version = installed_version(package)
    if version and changed_sources(sources_of_package(package)):
        found = f"{version}, whose code we have not checked, so some of it is not accelerated"
        return Finding(package, found, f"run `{mending_command(package)}`")
    return Finding(package, version or "not installed")


def _check_pytorch(pytorch: packages.PyTorch) -> Finding:
    found = f"{pytorch.version}, {f'for CUDA {pytorch.cuda}' if pytorch.cuda else 'without CUDA'}"
    unmet = {who: needed for who, needed in _needs_of_pytorch() if not fits(pytorch.version, needed)}
    if not unmet:
        return Finding("PyTorch", found)
    wanted = [*unmet.values(), *([_PYTORCH_FOR_CUDA_12] if pytorch.cuda == 12 else [])]
    needs = " and ".join(f"{who} needs {needed}" for who, needed in unmet.items())
    fix = f"run `{pip_command('install', 'torch' + ','.join(wanted))}`"
    return Finding("PyTorch", f"{found}, but {needs}", fix)


def _needs_of_pytorch() -> Iterator[tuple[str, str]]:
    if any(map(installed_version, WRAPPED)):
        yield "the plugin", PYTORCH
    if installed_version("spacy-transformers") and (version := installed_version("transformers")):
        # pip does not enforce an extra, yet beside an older PyTorch none of its models can be imported.
        for each in map(Requirement, importlib.metadata.requires("transformers") or ()):
            if each.name == "torch" and each.marker and each.marker.evaluate({"extra": "torch"}):
                yield f"transformers {version}", str(each.specifier)
