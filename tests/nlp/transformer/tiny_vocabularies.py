"""Texts, and a small vocabulary for them of each kind that transformers use."""

import random
import string
import struct

from curated_tokenizers import ByteBPEProcessor, SentencePieceProcessor, WordPieceProcessor
from tokenizers.pre_tokenizers import ByteLevel

# These are one piece. Other words are several, or unknown.
COMMON = ["the", "cat", "sat", "on", "mat", "Ann", "went", "to", "Rome", "and", "do"]
RARE = ["cats", "Oslo", "don't", "e-mail", "U.S.", "42", ",", ".", "café", "Ångström", "ﬁn", "東京", "🙂"]
SPACES = ["\n", " ", "\t", "\n\n", "\xa0"]
CHARACTERS = [*string.ascii_letters, *string.digits, *".,'-<>[]/é東"]
TEXTS = [
    "Ann went to Rome.",
    " the cats don't sat\non the  mat, and Ångström went to 東京 🙂 to do e-mail.\n",
    "cat",
    "Oslo and the café. The cat sat on the mat and Ann went on to Rome",
]


def random_texts(*lengths, seed=0):
    rng = random.Random(seed)
    return [" ".join(rng.choices(2 * COMMON + RARE + SPACES, k=length)) for length in lengths]


def plain_texts(*lengths):
    """WordPiece makes one piece of each word, and spaCy one token."""
    rng = random.Random(0)
    return [" ".join(rng.choices(COMMON, k=length)) for length in lengths]


def numbered(pieces):
    return {piece: i for i, piece in enumerate(dict.fromkeys(pieces))}


def byte_bpe(words=COMMON):
    """The ids and the merges. A word is only merged after a space, so the space changes its pieces."""
    merges = list(dict.fromkeys((f"Ġ{word[:i]}", word[i]) for word in words for i in range(len(word))))
    pieces = ["<s>", "<pad>", "</s>", "<unk>", "<mask>", *sorted(ByteLevel.alphabet())]
    return numbered([*pieces, *map("".join, merges)]), merges


def wordpieces(words=COMMON):
    markers = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]
    return numbered([*markers, *words, *CHARACTERS, *(f"##{each}" for each in CHARACTERS)])


def unigrams(words=COMMON):
    """Pieces with their scores."""
    return [(f"▁{word}", -1.0) for word in words] + [(each, -3.0) for each in ["▁", *CHARACTERS]]


def sentencepiece_model(words):
    """A `ModelProto`. Its field 1 repeats, and holds a piece (1), its score (2) and its type (3)."""
    normal, unknown, control = 1, 2, 3
    rows = [("<unk>", 0, unknown), ("<s>", 0, control), ("</s>", 0, control)]
    rows += [(piece, score, normal) for piece, score in unigrams(words)]

    def first_field(data):
        return bytes([0x0A, len(data)]) + data

    return b"".join(
        first_field(first_field(piece.encode()) + struct.pack("<BfBB", 0x15, score, 0x18, kind))
        for piece, score, kind in rows
    )


def set_vocabulary(model, words=COMMON):
    """Does for a curated model's piece encoder what its loader would."""
    for node in model.walk():
        if node.name == "byte_bpe_encoder":
            node.attrs["byte_bpe_processor"] = ByteBPEProcessor(*byte_bpe(words))
        elif node.name == "wordpiece_encoder":
            node.attrs["wordpiece_processor"] = WordPieceProcessor(list(wordpieces(words)))
        elif node.name == "sentencepiece_encoder":
            processor = SentencePieceProcessor.from_protobuf(sentencepiece_model(words))
            node.attrs["sentencepiece_processor"] = processor
        elif node.name == "char_encoder":
            node.attrs["vocab"] = numbered(
                ["[PAD]", "[UNK]", "[CLS]", "[SEP]", *"".join(words), *CHARACTERS, " "]
            )
