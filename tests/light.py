"""A pytest plugin for environments without PyTorch and Ray. It skips the tests that import either.

Only `make test-python3.N` loads it, so a package that is missing anywhere else is still an error.
"""

from contextlib import contextmanager

import pytest

LEFT_OUT = {
    "curated_tokenizers",
    "curated_transformers",
    "datasets",
    "pandas",
    "polars",
    "ray",
    "sentencepiece",
    "spacy_curated_transformers",
    "spacy_transformers",
    "tokenizers",
    "torch",
    "transformers",
}


@contextmanager
def skipping_what_is_left_out():
    try:
        yield
    except (ModuleNotFoundError, pytest.Collector.CollectError) as error:
        cause = error if isinstance(error, ModuleNotFoundError) else error.__cause__
        if isinstance(cause, ModuleNotFoundError) and cause.name in LEFT_OUT:
            pytest.skip(f"this environment leaves out {cause.name}", allow_module_level=True)
        raise


class Module(pytest.Module):
    def collect(self):
        with skipping_what_is_left_out():
            return super().collect()


def pytest_pycollect_makemodule(module_path, parent):
    return Module.from_parent(parent, path=module_path)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_setup():
    with skipping_what_is_left_out():
        return (yield)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call():
    with skipping_what_is_left_out():
        return (yield)
