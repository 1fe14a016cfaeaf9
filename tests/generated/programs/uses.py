"""The programs. Each takes a `Session`, and uses its pipeline through spaCy's public API alone."""

from itertools import islice

from spacy.tokens import Doc

from ..pipelines.docs import PRESETTERS
from .changes import POISON, RULE_CHANGES, edit_special_cases_in_place
from .session import CONTAINERS, Text
from .setups import MODELS, RULES
from .texts import LONG_BATCH


def annotate_long_batches(session):
    if not session.is_warm:
        session.warm_up()
    texts = session.texts()
    session.annotate(texts, batch_size=1000)
    # Now some of the words are known, and some texts too.
    session.annotate([*texts[::8], *session.writer.texts(LONG_BATCH)], batch_size=1000)
    for text in texts[:5]:
        session.note_doc(session.nlp(text))


def _mixed_inputs(session):
    """Texts, or texts among docs and the bytes of docs."""
    rng, inputs = session.rng, session.texts()
    share = rng.choice((0, 0.2, 1))
    for i, text in enumerate(inputs):
        if rng.random() < share:
            doc = Doc(session.nlp.vocab, text.split())
            PRESETTERS[rng.choice(("tags", "lemmas", "ents", "cats"))](doc, rng, 0.4)
            inputs[i] = doc.to_bytes() if rng.random() < 0.4 else doc
    return inputs


def _options(session):
    rng, names = session.rng, session.nlp.pipe_names
    # Listeners cannot do without the component that they listen to.
    disable = [name for name in names if name != "tok2vec" and rng.random() < 0.2]
    return {"disable": disable, "component_cfg": {name: {"note": 1} for name in names if "_editor" in name}}


def stream_any_input(session, kinds=CONTAINERS, resized=MODELS):
    for as_tuples in (False, True):
        inputs, options = _mixed_inputs(session), _options(session)
        for name in resized:
            if session.rng.random() < 0.3:
                options["component_cfg"].setdefault(name, {})["batch_size"] = session.rng.choice((2, 5))
        if as_tuples:
            inputs = [(item, {"row": i} if i % 5 else None) for i, item in enumerate(inputs)]
        session.annotate(inputs, kinds, as_tuples=as_tuples, **options)


def stream_into_rules(session):
    """Rules take one doc at a time, whatever their `batch_size`, and even if the input's length is known."""
    stream_any_input(session, ("iterator", "iterator", "generator"), RULES)


def call_on_any_input(session):
    for item in _mixed_inputs(session)[:12]:
        with session.noting_errors():
            session.note_doc(session.nlp(item, **_options(session)))
    with session.nlp.select_pipes(disable=_options(session)["disable"]):
        session.annotate(session.texts())
    session.annotate(session.writer.texts(200))


def slice_one_iterator(session):
    texts = session.texts()
    source, n_read = session.source(texts, ("iterator", "generator"))
    size, batch_size = len(texts) // 5 + 1, session.batch_size()
    while list(islice(session.pipe(source, n_read, batch_size=batch_size), size)):
        session.note("items left", len(texts) - n_read())


def stop_early_and_interleave(session):
    texts = session.texts()
    streams = [session.pipe(session.source(each)[0]) for each in (texts, texts[::-1])]
    for _ in range(session.rng.randint(1, 12)):
        next(session.rng.choice(streams), None)
        session.note_doc(session.nlp(session.writer.text()))
    streams[0].close()
    session.annotate(texts[:9])
    list(streams[1])


def _change_rules(session, changes=RULE_CHANGES):
    for change in session.rng.choices(changes, k=2):
        session.say(change.__name__)
        change(session.nlp, session.rng)


def change_rules_between_calls(session, changes=RULE_CHANGES):
    texts = [*session.texts(), "Don't walk the cats :) e.g. in New York, don't"]
    for _ in range(2):
        session.annotate(texts)
        _change_rules(session, changes)
        session.note_doc(session.nlp(texts[-1]))


def edit_special_cases_unnoticed(session):
    change_rules_between_calls(session, [edit_special_cases_in_place])


def change_rules_in_the_loop(session):
    texts = session.texts()
    places = {0, *session.rng.choices(range(len(texts)), k=2)}
    for i, _ in enumerate(session.pipe(session.source(texts)[0])):
        if i in places:
            _change_rules(session)


def change_rules_in_a_component(session):
    session.annotate(session.texts())


def meet_bad_input(session):
    nlp = session.nlp
    nlp.max_length = 3000
    for bad in session.rng.sample(
        (None, 3, "long " * 601, OSError("unreadable"), Text("a cat"), "\ud800"), 2
    ):
        texts = session.texts()
        texts.insert(session.rng.randrange(len(texts)), bad)
        with session.noting_errors():
            list(session.pipe(session.source(texts)[0]))
        with session.noting_errors():
            session.note_doc(nlp(bad))


def handle_errors(session):
    nlp, rng, handled = session.nlp, session.rng, []

    def record(name, component, docs, error):
        handled.append((name, [doc.text for doc in docs], type(error).__name__, str(error)))

    texts = session.texts()
    for bad in (f"the {POISON} cats", f"Oslo {POISON} {POISON}"):
        texts.insert(rng.randrange(len(texts)), bad)
    with session.noting_errors():
        list(session.pipe(session.source(texts)[0]))
    # spaCy's parser and entity recognizer cannot be given a handler.
    with nlp.select_pipes(disable=[name for name in nlp.pipe_names if name in ("parser", "ner")]):
        nlp.set_error_handler(record)
    session.annotate(texts)
    with session.noting_errors():
        session.note_doc(nlp(f"{POISON} {POISON}"))
    # Which component meets its error first depends on how far each has read.
    session.note("errors handled", sorted(handled, key=lambda error: error[0]))


def use_memory_zones(session):
    texts = session.texts()
    for number in range(2):
        word = f"passing{number}"
        with session.nlp.memory_zone():
            session.annotate([*texts[number::2], *session.texts()[::2], f"the {word} dogs"])
            session.note_doc(session.nlp(texts[0]))
        session.note("a word outlives its zone", word in session.nlp.vocab)
    session.annotate(texts)


def use_a_copy(session):
    original, texts = session.nlp, session.texts()
    # The entity recognizer would learn labels, and the lemmatizer lemmas, which stock's copy would lack.
    session.annotate(texts[:9], disable=["ner"])
    session.nlp = session.copy()
    if session.nlp.has_pipe("lemmatizer"):
        session.nlp.get_pipe("lemmatizer").cache.clear()
    _change_rules(session)
    session.annotate(texts[:9])
    session.nlp = original
    session.annotate(texts)


def call_components_alone(session):
    nlp, texts = session.nlp, session.texts()
    docs = list(nlp.tokenizer.pipe(texts)) if session.rng.random() < 0.5 else list(map(nlp.make_doc, texts))
    for name, component in nlp.pipeline:
        session.say(name)
        if hasattr(component, "pipe") and session.rng.random() < 0.7:
            docs = list(component.pipe(session.source(docs)[0], batch_size=session.batch_size() or 50))
        else:
            docs = list(map(component, docs[:20]))
        session.note_doc(docs[0])
    for doc in docs:
        session.note_doc(doc)


def replace_parts(session):
    nlp, tokenizer = session.nlp, session.nlp.tokenizer
    session.annotate(session.writer.texts(200))
    if session.rng.random() < 0.5:
        nlp.make_doc = lambda text: tokenizer(text.lower())
    else:
        nlp.tokenizer = lambda text: Doc(nlp.vocab, text.split())
    nlp.add_pipe("sentencizer", "added", first=True, config={"punct_chars": [","]})
    if nlp.pipe_names[-1] != "tok2vec":
        nlp.remove_pipe(nlp.pipe_names[-1])
    session.annotate(session.texts())
