"""Says which tokenizers and components are known to be safe in two threads at once."""

import inspect
import re
from functools import partial

from spacy.matcher import Matcher, PhraseMatcher
from spacy.pipeline import EntityLinker
from spacy.pipeline.transition_parser import Parser
from spacy.tokenizer import Tokenizer
from thinc.api import Model

from ...fusion.record import own_forward
from ...nlp.pipeline import component_obstacle
from ...upstream.sources import LEMMATIZERS, PYMORPHY_LEMMATIZERS

# Their code keeps nothing of a doc on itself. The tokenizers and lemmatizers that are missing here ask other
# libraries. Transformers are missing too: thinc switches a PyTorch module's mode around each call.
_SAFE_MODULES = (
    *("spacy.tokenizer.", "spacy.pipeline.", "spacy.ml.", "spacy.util.", "spacy.matcher.", "thinc.layers."),
    *(f"{module}." for name, module in LEMMATIZERS.items() if name not in PYMORPHY_LEMMATIZERS),
)
# A pipeline that only annotates never calls these.
_UNUSED = "scorer", "nlp"


def is_thread_safe(component: object) -> bool:
    """What is not known to be safe is taken to be unsafe, as is anything that calls the user's code."""
    if inspect.isfunction(component):
        return _is_safe_code(component)
    # A fast form is judged by the class that it stands in for, which is its last base.
    stock_class: type = type(component)
    while _is_ours(stock_class):
        stock_class = stock_class.__bases__[-1]
    if not _is_safe_code(stock_class):
        return False
    if isinstance(component, Tokenizer):
        names = "prefix_search", "suffix_search", "infix_finditer", "token_match", "url_match"
        rules = [rule for name in names if (rule := getattr(component, name))]
        return all(isinstance(getattr(rule, "__self__", None), re.Pattern) for rule in rules)
    # spaCy's own parser and NER grow their models when a doc has a new label, and take no lock for that.
    if isinstance(component, Parser) and (type(component) is stock_class or component_obstacle(component)):
        return False
    # Its knowledge base may be anybody's.
    if isinstance(component, EntityLinker):
        return False
    parts = [value for name, value in getattr(component, "__dict__", {}).items() if name not in _UNUSED]
    return all(map(_is_safe_part, [getattr(component, "model", None), *parts]))


def _is_safe_part(part: object) -> bool:
    if isinstance(part, Model):
        return all(not layer.shims and _is_safe_code(own_forward(layer)) for layer in part.walk())
    if isinstance(part, Matcher):
        # A pattern on an extension calls the extension's getter.
        return not part._extensions  # type: ignore[attr-defined]
    if isinstance(part, partial):
        return _is_safe_code(part.func)
    return not callable(part) or _is_safe_code(part) or _is_ours(part) or isinstance(part, PhraseMatcher)


def _is_safe_code(code: object) -> bool:
    return f"{getattr(code, '__module__', '')}.".startswith(_SAFE_MODULES)


def _is_ours(code: object) -> bool:
    return str(getattr(code, "__module__", "")).startswith("ops_plugin.")
