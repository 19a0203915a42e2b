"""A tiny random GPT-2, with a tokenizer that knows the demo's words and spells out the rest."""

import torch
from tokenizers import ByteLevelBPETokenizer
from transformers import GPT2Config, GPT2Model, PreTrainedTokenizerFast

from benchmarks.data.demo import TAXONOMY
from taxomil.prompts import TEMPLATES

END = "<|endoftext|>"


def build(folder, texts=(), **shape):
    bpe = ByteLevelBPETokenizer()
    words = [*TAXONOMY.coarse, *TAXONOMY.fine, *TEMPLATES, "the tissue lesion type is", *texts]
    bpe.train_from_iterator(
        words, 700 + 100 * len(texts), min_frequency=1, special_tokens=[END], show_progress=False
    )
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=bpe, bos_token=END, eos_token=END)
    tokenizer.save_pretrained(folder)
    torch.manual_seed(0)
    tiny = {"vocab_size": len(tokenizer), "n_embd": 64, "n_head": 4}
    tiny["initializer_range"] = 64**-0.5  # large enough for frozen layers to pass a signal on
    config = GPT2Config(n_positions=256, bos_token_id=0, eos_token_id=0, **tiny | shape)
    GPT2Model(config).save_pretrained(folder)
