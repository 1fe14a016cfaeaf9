"""Workers see what the program has put in its own modules, as forked workers do."""

import json
import subprocess
import sys
from importlib import import_module

from ops_plugin.serving.workers.module_data import ModuleData

WORDS = """
import logging, threading

LOG, LOCK = logging.getLogger("words"), threading.Lock()
BY_ATTRIBUTE, BY_INNER_IMPORT, BY_FROM_IMPORT = set(), set(), set()
UNNAMED = ["as imported"]
"""

COMPONENTS = """
import functools, logging, re, threading
from dataclasses import MISSING, dataclass
import spacy
from spacy.tokens import Doc
import words
from words import BY_FROM_IMPORT

LOG, LOCK = logging.getLogger("components"), threading.Lock()
LOG.addHandler(logging.NullHandler())
DIRECT, IN_HELPER, IN_CACHED, IN_GETTER, IN_CLOSURE, IN_PROPERTY, AS_DEFAULT = (set() for _ in range(7))
LIMIT, PATTERN, MATCHER = 0, re.compile("$^"), None
BESIDE_A_LOCK = {"lock": threading.Lock(), "words": []}

@dataclass(frozen=True)
class Settings:
    words: set

class Guarded:
    def __init__(self):
        self.lock, self.secrets = threading.Lock(), set()

SETTINGS, GUARDED = Settings(set()), Guarded()

def helper(default=AS_DEFAULT, marker=MISSING):
    import dataclasses
    from words import BY_INNER_IMPORT
    assert marker is MISSING is dataclasses.MISSING
    return {"helper": [word for word in IN_HELPER], "default": default, "inner import": BY_INNER_IMPORT}

@functools.lru_cache
def cached():
    return IN_CACHED

def make_list():
    kept = []
    return kept.append, lambda: kept

keep, kept = make_list()

class Base:
    inherited = []

    @property
    def found(self):
        return {"property": IN_PROPERTY, "base": self.inherited}

@spacy.Language.factory("of_a_class")
class Component(Base):
    own, lock = (), threading.Lock()

    def __init__(self, nlp, name):
        pass

    def __call__(self, doc):
        with self.lock:
            doc.user_data.update(self.found, own=self.own, getter=doc._.listed)
        return doc

@spacy.Language.factory("of_a_closure")
def create(nlp, name):
    def component(doc):
        with LOCK:
            doc.user_data["closure"] = IN_CLOSURE
        return doc
    return component

@spacy.Language.component("of_a_function")
def function(doc):
    assert len(LOG.handlers) == 1
    with LOCK, words.LOCK, GUARDED.lock, BESIDE_A_LOCK["lock"]:
        doc.user_data.update(
            helper(), direct=DIRECT, cached=cached(), attribute=words.BY_ATTRIBUTE, alias=BY_FROM_IMPORT,
            number=[doc[LIMIT].text], pattern=PATTERN.findall(doc.text), settings=SETTINGS.words,
            guarded=GUARDED.secrets, beside=BESIDE_A_LOCK["words"], cell=kept(),
            matcher=[span.text for span in MATCHER(doc, as_spans=True)],
        )
    doc.cats["unnamed"] = vars(words)["unnamed".upper()]
    return doc

def listed(doc):
    return IN_GETTER

Doc.set_extension("listed", getter=listed)
"""

PROGRAM = """
import json, re, threading
import spacy
import ops_plugin
import components as c, words

LOCK, IN_MAIN = threading.Lock(), set()

@spacy.Language.component("of_main")
def of_main(doc):
    with LOCK:
        doc.user_data.update({"main": IN_MAIN, "main's module": words.FOR_MAIN})
    return doc

if __name__ == "__main__":
    ops_plugin.activate("emulator")
    nlp = spacy.blank("xx")
    nlp.add_pipe("textcat", config={"model": {
        "@architectures": "spacy.TextCatBOW.v3", "exclusive_classes": True, "ngram_size": 1, "length": 8,
        "no_output_layer": False,
    }})
    for name in ("of_a_class", "of_a_closure", "of_a_function", "of_main"):
        nlp.add_pipe(name)
    for each in (
        c.DIRECT, c.IN_HELPER, c.IN_CACHED, c.IN_GETTER, c.IN_CLOSURE, c.IN_PROPERTY, c.AS_DEFAULT, IN_MAIN,
        words.BY_ATTRIBUTE, words.BY_INNER_IMPORT, words.BY_FROM_IMPORT, c.SETTINGS.words, c.GUARDED.secrets,
    ):
        each.add("Ann")
    for append in (c.keep, c.Base.inherited.append, c.BESIDE_A_LOCK["words"].append, words.UNNAMED.append):
        append("Ann")
    c.LIMIT, c.PATTERN, c.Component.own, words.FOR_MAIN = 1, re.compile("An."), ("Ann",), ["Ann"]
    c.MATCHER = spacy.matcher.PhraseMatcher(nlp.vocab)
    c.MATCHER.add("NAME", [nlp.make_doc("Ann")])
    (doc,) = nlp.pipe(["Ask Ann"], n_process=2, disable=["textcat"])
    print(json.dumps([doc.user_data, doc.cats], default=list))
"""


def test_workers_get_all_the_data_that_the_code_names_and_import_the_rest(tmp_path):
    for name, source in {"words": WORDS, "components": COMPONENTS, "program": PROGRAM}.items():
        (tmp_path / f"{name}.py").write_text(source)
    result = subprocess.run([sys.executable, tmp_path / "program.py"], capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (0, "")
    found, others = json.loads(result.stdout)
    assert len(found) == 21
    assert found == {way: ["Ann"] for way in found}
    assert others == {"unnamed": ["as imported"]}


def test_a_library_that_is_installed_beside_the_users_modules_keeps_its_own_state(tmp_path, monkeypatch):
    """`pip install --target` does that."""
    source = "STATE = []\ndef read():\n    return STATE\n"
    for name in ("a_library/__init__.py", "one_file.py", "a_library_of_mine.py"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(source)
    (tmp_path / "a_library-1.dist-info").mkdir()
    records = "../../bin/tool,,\na_library/__init__.py,,\none_file.py,,\n"
    (tmp_path / "a_library-1.dist-info" / "RECORD").write_text(records)
    monkeypatch.syspath_prepend(tmp_path)
    functions = [import_module(name).read for name in ("a_library", "one_file", "a_library_of_mine")]
    assert [str(place) for place, _ in ModuleData(functions, []).values] == ["a_library_of_mine.STATE"]
