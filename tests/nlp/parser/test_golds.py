"""The shortcut for examples that need no aligning gives what spaCy's alignment does."""

import random

import spacy
from spacy.pipeline._parser_internals.arc_eager import _get_aligned_sent_starts
from spacy.tokens import Doc
from spacy.training import Example
from test_parser_oracles import random_reference

from ops_plugin.nlp.components.parser.gold_trees import parse_of
from ops_plugin.nlp.components.parser.golds import entity_tags_of, has_same_tokens


def test_random_examples():
    vocab = spacy.blank("xx").vocab
    for seed in range(500):
        rng = random.Random(seed)
        words = rng.choices(["ab", "Cd", "ef", "\n\n", " "], k=rng.randint(1, 20))
        predicted = Doc(vocab, words, [False] * len(words))
        example = Example(predicted, random_reference(rng, vocab, words) if seed % 10 else predicted.copy())
        assert has_same_tokens(example)
        found = parse_of(example.reference), entity_tags_of(example)
        parse = *example.get_aligned_parse(projectivize=True), _get_aligned_sent_starts(example)
        assert found == (parse, example.get_aligned_ner()), seed


def test_other_tokens_or_spaces_need_aligning():
    vocab = spacy.blank("xx").vocab
    reference = Doc(vocab, ["a", "b"], [False, False])
    for predicted in Doc(vocab, ["ab"], [False]), Doc(vocab, ["a", "b"], [True, False]):
        assert not has_same_tokens(Example(predicted, reference))
