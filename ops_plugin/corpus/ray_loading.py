"""Loads a pipeline in a Ray actor as it would load in the driver, with its modules as they are there."""

import spacy
from spacy.language import Language

from ..serving.workers import module_data
from ..serving.workers.module_data import ModuleData
from ..serving.workers.pickling import dumps, loads, survey
from ..upstream import private_state


def pack_module_data() -> dict[str, bytes]:
    """By factory, the data that its code names. Only the actors learn which factories the pipeline uses."""
    packed = {}
    for name, factory in Language.factories.items():
        # spaCy wraps a component that is a function in a factory of its own.
        authors = survey(factory).objects
        if any(module_data.may_be_users(each) for each in authors):
            data = ModuleData([factory, private_state.extensions()], authors)
            if data.values:
                packed[name], _ = dumps(data.values, stand_ins=data.stand_ins)
    return packed


def load_pipeline(name: str, packed: dict[str, bytes]) -> Language:
    nlp = spacy.load(name)
    factories = {each for used in nlp.pipe_factories.values() for each in (used, nlp.get_factory_name(used))}
    if not factories & packed.keys():
        return nlp
    for factory in sorted(factories & packed.keys()):
        module_data.install(loads(packed[factory])[0])
    # A component may read the data as it is made.
    del nlp
    return spacy.load(name)
