"""Draws a pipeline's components with their settings, and docs for it."""

import random
from typing import NamedTuple

from .docs import Source, draw_sources

# One width, since the emulator compiles kernels for each.
WIDTH = 16
TRAINABLE = (
    *("tagger", "morphologizer", "senter", "parser", "ner", "trainable_lemmatizer"),
    *("textcat", "textcat_multilabel", "spancat", "spancat_singlelabel", "span_finder"),
)
RULES = (
    "sentencizer",
    "entity_ruler",
    "span_ruler",
    "attribute_ruler",
    "generated_notes",
    "generated_finder",
    "generated_merger",
)


class Case(NamedTuple):
    components: list[tuple[str, dict]]  # Each is a factory and its config.
    vectors: str | None  # The mode of the static vectors.
    host_tensors: bool
    sources: list[Source]
    seed: int  # Of the weights.
    language: str = "xx"

    def __str__(self):
        lines = [f"{factory}({_describe(config)})" for factory, config in self.components]
        lines.append(f"{self.language}, vectors={self.vectors}, host_tensors={self.host_tensors}")
        return "\n".join([*lines, f"docs: {', '.join(map(str, self.sources))}"])


def _describe(config):
    settings = []
    for key, value in config.items():
        if isinstance(value, dict):
            name = next(name for key, name in value.items() if key.startswith("@"))
            settings.append(f"{name.removeprefix('spacy.')}({_describe(value)})")
        elif not key.startswith("@") and key not in ("width", "rows", "attrs"):
            settings.append(f"{key}={value}")
    return ", ".join(settings)


def draw_case(seed, attempt, *, for_workers=False):
    rng = random.Random(f"pipeline {seed} {attempt} {for_workers}")
    vectors, host_tensors = rng.choice((None, None, "default", "floret")), rng.random() < 0.35
    # Starting workers takes seconds, so they get pipelines that have most things in them.
    n_trainable, n_rules = (7, len(RULES)) if for_workers else (rng.randint(1, 5), rng.randint(0, 3))
    factories = rng.sample(TRAINABLE, n_trainable) + rng.sample(RULES, n_rules)
    # On stock, floret vectors read every word from one vocabulary, and workers rebuild every doc in one.
    have_own_vocabs = vectors != "floret" and not for_workers and rng.random() < 0.25
    # Merging gives a word a vector in its doc's vocabulary, and stock reads only that of a batch's first doc.
    have_own_vocabs &= not (vectors and "generated_merger" in factories)
    if have_own_vocabs:
        # These two turn keys into texts and back, so the vocabulary matters most to them.
        factories += [name for name in ("morphologizer", "trainable_lemmatizer") if name not in factories]
    rng.shuffle(factories)
    if rng.random() < 0.7:
        factories.insert(rng.choice((0, 0, 1)), "tok2vec")
    drawer = Drawer(rng, bool(vectors), host_tensors)
    components = [(factory, drawer.config(factory)) for factory in factories]
    sources = draw_sources(rng, have_own_vocabs)
    weights_seed = rng.getrandbits(32)
    # A linker needs sentences, and has work only if there are entities.
    if {"sentencizer", "senter", "parser"} & {*factories} and {"ner", "entity_ruler"} & {*factories}:
        components.append(("entity_linker", drawer.config("entity_linker")))
    return Case(components, vectors, host_tensors, sources, weights_seed)


def architecture(name, **settings):
    return {"@architectures": name if name.startswith("generated.") else f"spacy.{name}", **settings}


class Drawer:
    """Draws the configs of a pipeline's components, in order. It has a method for each factory with any."""

    def __init__(self, rng, has_vectors, host_tensors):
        self._rng, self._has_vectors, self._host_tensors = rng, has_vectors, host_tensors
        self._earlier = []

    def config(self, factory):
        config = getattr(self, factory, dict)()
        self._earlier.append(factory)
        return config

    def _either(self, *options):
        return self._rng.choice(options or (False, True))

    def _embed(self):
        shared = {
            "width": WIDTH,
            "include_static_vectors": self._has_vectors and self._either(True, True, False),
        }
        if self._rng.random() < 0.2:
            return architecture("CharacterEmbed.v2", rows=50, nM=4, nC=4, **shared)
        # The last two are set by components, so that the embedding depends on those before it.
        attrs = self._either(
            ["NORM", "PREFIX", "SUFFIX", "SHAPE"], ["ORTH", "SPACY"], ["LOWER", "TAG", "ENT_TYPE"]
        )
        return architecture("MultiHashEmbed.v2", attrs=attrs, rows=[97, 31, 20, 9][: len(attrs)], **shared)

    def _encoder(self):
        shape = {"width": WIDTH, "window_size": self._either(1, 1, 2), "depth": self._either(1, 2)}
        if self._rng.random() < 0.3:
            encode = architecture("MishWindowEncoder.v2", **shape)
        else:
            encode = architecture("MaxoutWindowEncoder.v2", maxout_pieces=self._either(2, 3), **shape)
        return architecture("Tok2Vec.v2", embed=self._embed(), encode=encode)

    def _token_vectors(self):
        if "tok2vec" not in self._earlier or self._rng.random() < 0.25:
            return self._encoder()
        listener = architecture("Tok2VecListener.v1", width=WIDTH)
        kind = self._either("plain", "plain", "plain", "in place", "wrapped")
        if kind == "in place":
            # A layer on the device cannot write to a tensor that the user asked to have on the host.
            is_under = self._host_tensors or self._either(True, True, False)
            return architecture(
                "generated.InPlace.v1", tok2vec=listener, width=WIDTH, is_under_with_array=is_under
            )
        return architecture("generated.Wrapped.v1", tok2vec=listener) if kind == "wrapped" else listener

    def tok2vec(self):
        return {"model": self._encoder()}

    def tagger(self):
        model = architecture("Tagger.v2", tok2vec=self._token_vectors(), normalize=self._either())
        return {"model": model, "overwrite": self._either()}

    senter = tagger

    def morphologizer(self):
        return self.tagger() | {"extend": self._either()}

    def trainable_lemmatizer(self):
        settings = {"top_k": self._either(1, 1, 3, 30), "backoff": self._either("orth", "lower", None)}
        return self.tagger() | settings | {"min_tree_freq": 1}

    def _transition_model(self, state_type):
        return architecture(
            "TransitionBasedParser.v2",
            tok2vec=self._token_vectors(),
            state_type=state_type,
            hidden_width=WIDTH,
            maxout_pieces=self._either(1, 2, 2, 3),
            extra_state_tokens=self._either(),
            use_upper=self._either(True, True, False),
        )

    def parser(self):
        return {"model": self._transition_model("parser"), "min_action_freq": 1}

    def ner(self):
        return {"model": self._transition_model("ner")}

    def textcat(self, exclusive=True):
        words = {"ngram_size": self._either(1, 1, 2), "no_output_layer": False, "length": 64}
        bag = architecture("TextCatBOW.v3", exclusive_classes=exclusive, **words)
        name = self._either("TextCatBOW", "TextCatEnsemble", "TextCatParametricAttention", "TextCatReduce")
        if name == "TextCatBOW":
            return {"model": bag}
        if name == "TextCatEnsemble":
            return {"model": architecture(f"{name}.v2", tok2vec=self._token_vectors(), linear_model=bag)}
        model = architecture(f"{name}.v1", tok2vec=self._token_vectors(), exclusive_classes=exclusive)
        if name == "TextCatReduce":
            # Stock refuses the other reductions of an empty doc, so they are rarer.
            model |= {f"use_reduce_{kind}": self._rng.random() < 0.1 for kind in ("first", "last", "max")}
            model["use_reduce_mean"] = True
        return {"model": model}

    def textcat_multilabel(self):
        return self.textcat(exclusive=False)

    def _span_categorizer(self, scorer):
        reducer = {"@layers": "spacy.mean_max_reducer.v1", "hidden_size": WIDTH}
        model = architecture(
            "SpanCategorizer.v1", tok2vec=self._token_vectors(), reducer=reducer, scorer={"@layers": scorer}
        )
        suggester = {"@misc": "spacy.ngram_suggester.v1", "sizes": self._either([1], [1, 2, 3], [2])}
        return {"model": model, "suggester": suggester}

    def spancat(self):
        settings = {"threshold": self._either(0.5, 0.7), "max_positive": self._either(None, 1, 2)}
        return self._span_categorizer("spacy.LinearLogistic.v1") | settings

    def spancat_singlelabel(self):
        return self._span_categorizer("Softmax.v2") | {"allow_overlap": self._either()}

    def span_finder(self):
        scorer = {"@layers": "spacy.LinearLogistic.v1", "nO": 2}
        model = architecture("SpanFinder.v1", tok2vec=self._token_vectors(), scorer=scorer)
        return {"model": model, "max_length": self._either(2, 4), "spans_key": self._either("sc", "other")}

    def entity_linker(self):
        model = architecture("EntityLinker.v2", tok2vec=self._token_vectors())
        settings = {"n_sents": self._either(0, 1), "threshold": self._either(None, 0.2)}
        settings["generate_empty_kb"] = {"@misc": "generated.KnowledgeBase.v1"}
        return {"model": model, "entity_vector_length": WIDTH, "overwrite": self._either(), **settings}

    def sentencizer(self):
        return {"overwrite": self._either()}

    def entity_ruler(self):
        return {"overwrite_ents": self._either()}

    def span_ruler(self):
        return {"annotate_ents": self._either(), "overwrite": self._either()}
