"""What spaCy and thinc offer around a pipeline goes on working when it is accelerated."""

import copy
import pickle
import subprocess
import sys

import pytest
import spacy
from fusion import pipelines as p
from fusion.compare import assert_close, host, parameters
from spacy.pipeline import Tagger
from thinc.api import Model, RAdam, fix_random_seed, with_debug

from ops_plugin import accelerate, activate, explain, restore

PIPES = [p.SHARED[0], p.tagging("tagger", p.LISTENER), p.ensemble(), p.spancat("spancat", p.LISTENER)]


def unchanged(nlp):
    return nlp


def ready(pipes=PIPES):
    return p.initialized(p.blank(pipes))


def before_initialize(fuse, folder):
    return p.train(p.initialized(fuse(p.blank(p.SHARED))))


def initialize_again(fuse, folder):
    return p.train(p.initialized(p.initialized(fuse(p.blank(PIPES)))))


def before_loading(fuse, folder):
    ready().to_disk(folder)
    nlp = fuse(p.blank(PIPES)).from_disk(folder)
    return p.annotate(nlp), p.train(nlp)


def twice(fuse, folder):
    return p.train(fuse(fuse(ready())))


def switch_while_training(fuse, folder, make=p.optimizer):
    nlp, sgd = ready(), make()
    return [p.train(switch(nlp), sgd, steps=1) for switch in (unchanged, fuse, restore, fuse)]


def switch_with_another_optimizer(fuse, folder):
    return switch_while_training(fuse, folder, lambda: RAdam(0.01))


def replace_listeners(fuse, folder):
    nlp = fuse(ready())
    nlp.replace_listeners("tok2vec", "tagger", ["model.tok2vec"])
    return p.train(nlp), p.annotate(nlp)


def frozen(fuse, folder):
    return p.train(fuse(ready()), lengths=[4, 9], exclude=["tok2vec", "textcat"], annotates=["tok2vec"])


def annotating(fuse, folder):
    reader = p.tagging("senter", p.encoder(p.hash_embed(attrs=["NORM", "TAG"])))
    return p.train(fuse(ready([*PIPES[:2], reader])), annotates=["tagger"])


def sourced(fuse, folder):
    nlp, source = spacy.blank("en"), fuse(ready())
    for name in source.pipe_names:
        nlp.add_pipe(name, source=source)
    return p.train(fuse(nlp)), p.annotate(nlp)


def only_the_listener(fuse, folder):
    nlp = ready()
    fuse(nlp.get_pipe("tagger").model)
    return p.train(nlp), p.annotate(nlp)


def accumulate(fuse, folder):
    nlp = fuse(ready())
    p.learn(nlp)
    return p.train(nlp, steps=1)


def use_params(fuse, folder):
    nlp, sgd = ready(), p.optimizer()
    p.train(nlp, sgd)
    with fuse(nlp).use_params(sgd.averages):
        averaged = p.annotate(nlp)
    return averaged, p.annotate(nlp), p.train(nlp, sgd)


def pickled(fuse, folder):
    nlp = fuse(ready(p.SHARED))
    p.annotate(nlp)
    clone = pickle.loads(pickle.dumps(nlp))
    assert explain(clone) == explain(nlp)
    return p.annotate(clone), p.train(clone)


def copied(fuse, folder):
    nlp = fuse(ready([p.tagging("tagger")]))
    clone, tagger = copy.deepcopy(nlp), nlp.get_pipe("tagger")
    original, tagger.model = tagger.model, tagger.model.copy()
    assert explain(tagger.model) == explain(original)
    return p.train(nlp), p.train(clone), host(original.predict(p.gold_docs(nlp.vocab)))


def add_label(fuse, folder):
    nlp, sgd = fuse(ready([("textcat", {"model": p.bow()})])), p.optimizer()
    p.train(nlp, sgd)
    nlp.get_pipe("textcat").add_label("D")
    return p.annotate(nlp), p.train(nlp, sgd), p.train(restore(nlp), sgd)


def debug_the_bag_of_words(fuse, folder):
    nlp, sgd = fuse(ready([("textcat", {"model": p.bow()})])), p.optimizer()
    results = [p.train(nlp, sgd)]
    # From the outside in, so that each level in turn is the one that is no longer fused.
    for node in nlp.get_pipe("textcat").model.walk(order="dfs_pre"):
        with_debug(node)
        results.append(p.train(nlp, sgd, steps=1))
    return results


SCENARIOS = [
    before_initialize,
    initialize_again,
    before_loading,
    twice,
    switch_while_training,
    switch_with_another_optimizer,
    replace_listeners,
    frozen,
    annotating,
    sourced,
    only_the_listener,
    accumulate,
    use_params,
    pickled,
    copied,
    add_label,
    debug_the_bag_of_words,
]


@pytest.mark.parametrize("scenario", SCENARIOS)
def test_behaves_as_before(device, scenario, tmp_path):
    expected = scenario(unchanged, tmp_path)
    activate(device)
    assert_close(scenario(accelerate, tmp_path), expected)


def test_saves_the_same_bytes(device):
    def saved(nlp):
        p.annotate(nlp)
        return nlp.config.to_str(), [pipe.to_bytes(exclude=["vocab"]) for _, pipe in nlp.pipeline]

    expected = saved(ready(p.SHARED))
    activate(device)
    assert saved(accelerate(ready(p.SHARED))) == expected


def test_accelerating_first_draws_the_same_weights(device):
    def initial(fuse):
        nlp = fuse(p.blank(p.SHARED))
        fix_random_seed(0)
        nlp.initialize(lambda: p.examples(nlp, [9, 4, 20]))
        return [pipe.model.to_bytes() for _, pipe in nlp.pipeline]

    activate(device)
    assert initial(accelerate) == initial(unchanged)


def test_restore_leaves_no_trace(device):
    def structure():
        return [
            (type(pipe), dict(vars(pipe)).keys(), getattr(pipe, "suggester", None))
            + tuple((type(node), node._func, node.init, node.ops.name) for node in pipe.model.walk())
            + tuple(type(node.get_param(name)) for node, name in parameters(pipe.model))
            for _, pipe in nlp.pipeline
        ]

    activate(device)
    nlp = ready(p.SHARED)
    before = structure()
    p.train(accelerate(accelerate(nlp)))
    assert structure() != before
    restore(nlp)
    assert structure() == before


def test_a_fresh_process_runs_the_pickle(device, tmp_path):
    activate(device)
    nlp, text = accelerate(ready(p.SHARED)), "the cats walked in Oslo"
    doc = nlp(text)
    (tmp_path / "nlp").write_bytes(pickle.dumps(nlp))
    code = (
        "import pickle, sys; doc = pickle.load(open(sys.argv[1], 'rb'))(sys.argv[2]);"
        "print([token.tag_ for token in doc], doc.cats)"
    )
    output = subprocess.check_output([sys.executable, "-c", code, tmp_path / "nlp", text], text=True)
    assert output == f"{[token.tag_ for token in doc]} {doc.cats}\n"


def test_explain_names_each_component(device):
    class OwnTagger(Tagger):
        pass

    activate(device)
    nlp = p.blank([*PIPES[:3], ("sentencizer", {})])
    assert "tagger: not accelerated" in explain(nlp)
    nlp.get_pipe("tagger").__class__ = OwnTagger
    lines = explain(accelerate(nlp)).splitlines()
    assert [line for line in lines if not line.startswith("  fused: ")] == [
        "tok2vec: works on whole batches",
        "tagger: its own methods, since OwnTagger has no fused form",
        "textcat: works on whole batches",
        "sentencizer: works on whole batches",
        "to_arrow: makes docs, for tagger",
        "tokenizer: splits each distinct chunk of text once",
    ]
    assert "hashembed x 3" in lines[1]
    assert type(nlp.get_pipe("tagger")) is OwnTagger
    assert type(restore(nlp).get_pipe("tagger").model) is Model
