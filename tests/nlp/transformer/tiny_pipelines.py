"""Pipelines with tiny transformers and seeded random weights. Each is a list of factories with configs."""

import spacy
from fusion.compare import randomize
from fusion.pipelines import layer
from spacy.tokens import Doc
from spacy.training import Example
from thinc.api import use_ops
from tiny_checkpoints import DEPTH, N_PIECES, WIDTH, checkpoint, randomize_module
from tiny_vocabularies import TEXTS, set_vocabulary

WINDOW, STRIDE = 12, 8
MEAN = {"@layers": "reduce_mean.v1"}
USUAL_PIECES = {
    "Bert": "BertWordpiece",
    "Roberta": "ByteBpe",
    "Xlmr": "XlmrSentencepiece",
    "Camembert": "CamembertSentencepiece",
    "Albert": "Sentencepiece",
}


def curated_layer(name, **settings):
    return {"@architectures": f"spacy-curated-transformers.{name}.v1", **settings}


def curated(kind="Roberta", pieces=None, window=WINDOW, stride=STRIDE, name="transformer", pipe=(), **model):
    sizes = {"hidden_width": WIDTH, "intermediate_width": 48, "num_hidden_layers": DEPTH}
    settings = sizes | {
        "vocab_size": N_PIECES,
        "num_attention_heads": 4,
        "max_position_embeddings": 34,
        "model_max_length": 32,
        "attention_probs_dropout_prob": 0.0,
        "hidden_dropout_prob": 0.0,
        "piece_encoder": curated_layer(f"{pieces or USUAL_PIECES[kind]}Encoder"),
        "with_spans": curated_layer("WithStridedSpans", window=window, stride=stride),
    }
    if kind == "Albert":
        # SentencePiece's id 0 is for unknown pieces, and these texts have some.
        settings |= {"embedding_width": 16, "padding_idx": N_PIECES - 1}
    config = {"model": curated_layer(f"{kind}Transformer", **settings | model), **dict(pipe)}
    return "curated_transformer", name, config


def curated_listener(kind="LastTransformerLayer", pooling=MEAN, **settings):
    return curated_layer(f"{kind}Listener", width=WIDTH, pooling=pooling, **settings)


def weighting_listener(**settings):
    weighting = curated_layer("ScalarWeight", num_layers=DEPTH, dropout_prob=0.0)
    return curated_listener("ScalarWeighting", weighting=weighting, **settings)


def spans(name, **settings):
    return {"@span_getters": f"spacy-transformers.{name}.v1", **settings}


STRIDED = spans("strided_spans", window=6, stride=4)


def hf_layer(name, kind, get_spans=STRIDED, **settings):
    source = {"name": checkpoint(kind), "get_spans": get_spans, "tokenizer_config": {"use_fast": True}}
    return {"@architectures": f"spacy-transformers.{name}.v3", **source, **settings}


def hf(kind="roberta", get_spans=STRIDED, name="transformer", pipe=(), **transformer_config):
    model = hf_layer("TransformerModel", kind, get_spans, transformer_config=transformer_config)
    return "transformer", name, {"model": model, **dict(pipe)}


def hf_listener(pooling=MEAN, **settings):
    return {"@architectures": "spacy-transformers.TransformerListener.v1", "pooling": pooling, **settings}


# For tests that hold for both packages: how to make a transformer, and how to listen to it.
PACKAGES = {"curated": (curated, curated_listener), "hf": (hf, hf_listener)}


def tagger(tok2vec, name="tagger"):
    return "tagger", name, {"model": layer("Tagger.v2", tok2vec=tok2vec)}


def transitions(kind, tok2vec):
    sizes = {"hidden_width": 16, "maxout_pieces": 2, "extra_state_tokens": False, "use_upper": False}
    config = {"model": layer("TransitionBasedParser.v2", state_type=kind, tok2vec=tok2vec, **sizes)}
    return kind, kind, config | ({"min_action_freq": 1} if kind == "parser" else {})


def alone(package):
    return [PACKAGES[package][0]()]


def tagging(package, **settings):
    transformer, listener = PACKAGES[package]
    return [transformer(**settings), tagger(listener())]


def whole(package):
    """As the published pipelines are."""
    listener = PACKAGES[package][1]()
    return [*tagging(package), transitions("parser", listener), transitions("ner", listener)]


def examples(nlp, texts=TEXTS):
    made = []
    for doc in map(nlp.make_doc, texts):
        n = len(doc)
        gold = Doc(
            nlp.vocab,
            words=[token.text for token in doc],
            spaces=[bool(token.whitespace_) for token in doc],
            tags=["NVADP"[(i + n) % 5] for i in range(n)],
            heads=[max(i - 1, 0) for i in range(n)],
            deps=["ab"[i % 2] if i else "ROOT" for i in range(n)],
            ents=[f"B-{token.text[0]}" if token.text in ("Ann", "Rome") else "O" for token in doc],
        )
        made.append(Example(doc, gold))
    return made


def models(nlp):
    return [component.model for _, component in nlp.components if hasattr(component, "model")]


def modules(nlp):
    """PyTorch's, in the pipeline's order."""
    return [shim._model for model in models(nlp) for node in model.walk() for shim in node.shims]


def blank(pipes):
    # This language has few special cases, so it loads in a fraction of the time that English takes.
    nlp = spacy.blank("xx")
    for factory, name, config in pipes:
        nlp.add_pipe(factory, name, config=config)
    return nlp


_saved = {}


def saved(pipes):
    if repr(pipes) not in _saved:
        with use_ops("numpy"):
            nlp = blank(pipes)
            for model in models(nlp):
                set_vocabulary(model)
            nlp.initialize(lambda: examples(nlp))
            for model in models(nlp):
                randomize(model).attrs.get("unseen_classes", set()).clear()
            for seed, module in enumerate(modules(nlp)):
                randomize_module(module, seed)
            _saved[repr(pipes)] = nlp.to_bytes(exclude=["tokenizer"])
    return _saved[repr(pipes)]


def load(pipes):
    """On thinc's current backend."""
    return blank(pipes).from_bytes(saved(pipes), exclude=["tokenizer"])
