"""A tiny pipeline and a tiny model that name all our layers and hooks, and what they answer."""

import json
import zipfile
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import spacy
from spacy.training import Example
from thinc.api import Config, chain, fix_random_seed, registry

import ops_plugin

TEXTS = ["Ada sings in Oslo .", "Bo walks", "", "the dog sings in Rome and Ada walks ."]
GOLD = [
    ("Ada sings in Oslo .", "N V P N X", [1, 1, 1, 2, 1], "U-PER O O U-LOC O"),
    ("Bo walks in Rome .", "N V P N X", [1, 1, 1, 2, 1], "U-PER O O U-LOC O"),
    ("the dog walks", "D N V", [1, 2, 2], "O O O"),
]
LAYERS = {
    "ELU": {"alpha": 0.5},
    "GroupNorm": {"n_groups": 2, "nO": 8},
    "HardShrink": {"lambd": 0.1},
    "LeakyReLU": {"slope": 0.2},
    "PReLU": {"nO": 8},
    "Renorm": {"max_norm": 1.5},
    "SoftShrink": {"lambd": 0.05},
    "Softplus": {"beta": 2.0},
    "Threshold": {"threshold": 0.3, "value": -1.0},
}
INPUT = np.linspace(-2, 2, 24, dtype="float32").reshape(8, 3).T.copy()


def named(kind, name, **settings):
    return {f"@{kind}": name, **settings}


def train_pipeline():
    hooks = {
        "before_creation": named("callbacks", "ops_plugin.activate.v1", device="emulator"),
        "after_pipeline_creation": named("callbacks", "ops_plugin.accelerate.v1"),
    }
    training = {"before_to_disk": named("callbacks", "ops_plugin.remove_hooks.v1")}
    nlp = spacy.blank("xx", config={"nlp": hooks, "training": training})
    embed = named("architectures", "spacy.MultiHashEmbed.v2", width=8, attrs=["NORM"], rows=[30])
    encode = named("architectures", "ops_plugin.WindowEncoder.v1", width=8, depth=2, window_size=1)
    encode["activation"] = named("layers", "ops_plugin.PReLU.v1")
    encode["norm"] = named("layers", "ops_plugin.GroupNorm.v1", n_groups=2)
    parts = {"embed": embed | {"include_static_vectors": False}, "encode": encode}
    nlp.add_pipe("tok2vec", config={"model": named("architectures", "spacy.Tok2Vec.v2", **parts)})
    listener = {"tok2vec": named("architectures", "spacy.Tok2VecListener.v1", width=8)}
    nlp.add_pipe("tagger", config={"model": listener})
    nlp.add_pipe("parser", config={"model": listener | {"hidden_width": 8}, "min_action_freq": 1})
    nlp.add_pipe("ner", config={"model": listener | {"hidden_width": 8}})
    examples = []
    for text, tags, heads, entities in GOLD:
        deps = ["ROOT" if i == head else "dep" for i, head in enumerate(heads)]
        gold = {"tags": tags.split(), "heads": heads, "deps": deps, "entities": entities.split()}
        examples.append(Example.from_dict(nlp.make_doc(text), gold))
    optimizer = ops_plugin.accelerate(nlp).initialize(lambda: examples)
    optimizer.learn_rate = 0.02
    for _ in range(40):
        nlp.update(examples, sgd=optimizer)
    return nlp


def build_model(config):
    return chain(*registry.resolve(config)["layers"].values())


def pipeline_answers(nlp):
    return [
        [[token.text, token.tag_, token.head.i, token.dep_, token.ent_iob_, token.ent_type_] for token in doc]
        for doc in nlp.pipe(TEXTS)
    ]


def model_answers(model):
    return model.ops.to_numpy(model.predict(model.ops.asarray(INPUT))).tolist()


def save(folder):
    fix_random_seed(0)
    nlp = train_pipeline()
    layers = {name: named("layers", f"ops_plugin.{name}.v1", **settings) for name, settings in LAYERS.items()}
    config = Config({"layers": layers})
    model = ops_plugin.accelerate(build_model(config)).initialize()
    rng = np.random.default_rng(0)
    for node in model.walk():
        for name in node.param_names:
            node.set_param(name, node.ops.asarray_f(rng.uniform(0.5, 1.5, 8)))
    with (
        TemporaryDirectory() as scratch,
        zipfile.ZipFile(folder / "saved.zip", "w", zipfile.ZIP_DEFLATED) as out,
    ):
        nlp.to_disk(Path(scratch, "pipeline"))
        config.to_disk(Path(scratch, "model.cfg"))
        model.to_disk(Path(scratch, "model.bin"))
        for path in sorted(Path(scratch).rglob("*")):
            out.write(path, path.relative_to(scratch))
    answers = {"pipeline": pipeline_answers(nlp), "model": model_answers(model)}
    (folder / "answers.json").write_text(json.dumps(answers) + "\n")
