"""Hugging Face models with random weights, in folders that last as long as the process."""

import functools
import tempfile

import torch
import transformers
from tiny_vocabularies import byte_bpe, unigrams, wordpieces
from tokenizers.processors import TemplateProcessing

WIDTH, DEPTH, N_PIECES = 32, 2, 320
MOST_PIECES = 40


def randomize_module(module, seed=0):
    """Large enough that attention is far from even, and that every bias, gain and table matters."""
    generator = torch.Generator().manual_seed(seed)
    for part in module.modules():
        for name, parameter in part.named_parameters(recurse=False):
            values = torch.randn(parameter.shape, generator=generator)
            if isinstance(part, torch.nn.Linear) and name == "weight":
                values *= part.in_features**-0.5
            elif not isinstance(part, torch.nn.Embedding):
                values = 0.2 * values + (name in ("weight", "scale"))
            parameter.data.copy_(values)


def _wordpiece():
    return transformers.BertTokenizer(vocab=wordpieces(), do_lower_case=False)


def _wordpiece_of_two_types():
    backend, ids = _wordpiece().backend_tokenizer, wordpieces()
    markers = [(each, ids[each]) for each in ("[CLS]", "[SEP]")]
    backend.post_processor = TemplateProcessing(single="[CLS]:0 $A:1 [SEP]:0", special_tokens=markers)
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=backend,
        pad_token="[PAD]",
        model_input_names=["input_ids", "token_type_ids", "attention_mask"],
    )


def _byte_bpe(**settings):
    vocab, merges = byte_bpe()
    return transformers.RobertaTokenizer(vocab=vocab, merges=merges, **settings)


def _unigram():
    markers = [(each, 0.0) for each in ("<s>", "<pad>", "</s>", "<unk>")]
    return transformers.XLMRobertaTokenizer(vocab=[*markers, *unigrams(), ("<mask>", 0.0)])


_SIZES = {"hidden_size": WIDTH, "num_hidden_layers": DEPTH, "num_attention_heads": 4}
_BERT = _SIZES | {"intermediate_size": 48, "hidden_dropout_prob": 0.0, "attention_probs_dropout_prob": 0.0}
_DISTILBERT = _SIZES | {"hidden_dim": 48, "dropout": 0.0, "attention_dropout": 0.0}
_CHECKPOINTS = {
    "bert": ("bert", _BERT, _wordpiece),
    "bert with token types": ("bert", _BERT, _wordpiece_of_two_types),
    "roberta": ("roberta", _BERT, _byte_bpe),
    "roberta padded on the left": ("roberta", _BERT, lambda: _byte_bpe(padding_side="left")),
    "xlm-roberta": ("xlm-roberta", _BERT, _unigram),
    "distilbert": ("distilbert", _DISTILBERT, lambda: transformers.DistilBertTokenizer(vocab=wordpieces())),
    "electra": ("electra", _BERT | {"embedding_size": 16}, _wordpiece),
}


@functools.cache
def _root():
    return tempfile.TemporaryDirectory()


@functools.cache
def checkpoint(name):
    model_type, settings, make_tokenizer = _CHECKPOINTS[name]
    path = f"{_root().name}/{name}"
    config = transformers.AutoConfig.for_model(
        model_type, vocab_size=N_PIECES, max_position_embeddings=MOST_PIECES + 2, **settings
    )
    module = transformers.AutoModel.from_config(config)
    randomize_module(module)
    module.save_pretrained(path)
    tokenizer = make_tokenizer()
    tokenizer.model_max_length = MOST_PIECES
    tokenizer.save_pretrained(path)
    return path
