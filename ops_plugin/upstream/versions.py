"""The versions of other packages that the plugin is made for, and what to run if another is installed."""

import importlib.metadata

from packaging.specifiers import SpecifierSet

from ..device.cuda.advice import pip_command

# The versions that our tests have passed on. A later one is as good if it has the same sources.
CHECKED_VERSIONS = {
    "thinc": ">=8.3.12,<=10.0.0,!=9.*",
    "spacy": ">=3.8.13,<=3.8.21",
    "spacy-curated-transformers": "==0.3.1",
    "curated-transformers": "==0.1.1",
    "spacy-transformers": "==2.0.3",
    "transformers": ">=5.15.1,<5.25",
}
# pip would keep an unchecked version of each of these libraries, if it suits the package that wraps it.
WRAPPED = {"spacy-curated-transformers": "curated-transformers", "spacy-transformers": "transformers"}


def installed_version(package: str) -> str | None:
    try:
        return importlib.metadata.version(package)
    except importlib.metadata.PackageNotFoundError:
        return None


def fits(version: str | None, specifiers: str) -> bool:
    return version is not None and SpecifierSet(specifiers).contains(version, prereleases=True)


def mending_command(package: str) -> str:
    """For a package whose sources are not those that were checked."""
    version = installed_version(package)
    if fits(version, CHECKED_VERSIONS[package]):
        return pip_command("install", "--force-reinstall", "--no-deps", f"{package}=={version}")
    return pip_command(
        "install", *(name + CHECKED_VERSIONS[name] for name in (package, WRAPPED.get(package)) if name)
    )
