"""A tiny random CLIP text tower in open_clip's format, with tokens for bytes and for `texts`."""

import json

import torch
from safetensors.torch import save_file
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers, processors, trainers

START, END = "<|startoftext|>", "<|endoftext|>"
WIDTH, HEADS, LAYERS, POSITIONS = 32, 2, 3, 160


def build(folder, embedding_width=48, texts=(), width=WIDTH, heads=HEADS, layers=LAYERS):
    folder.mkdir(parents=True, exist_ok=True)
    tokenizer = Tokenizer(models.BPE())
    tokenizer.normalizer = normalizers.Lowercase()
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(initial_alphabet=alphabet, show_progress=False)
    tokenizer.train_from_iterator(texts, trainer)
    tokenizer.add_special_tokens([START, END])
    ids = tokenizer.get_vocab()
    tokenizer.post_processor = processors.RobertaProcessing((END, ids[END]), (START, ids[START]))
    tokenizer.save(str(folder / "tokenizer.json"))

    text = {"context_length": POSITIONS, "width": width, "heads": heads, "layers": layers}
    config = {"model_cfg": {"quick_gelu": True, "embed_dim": embedding_width, "text_cfg": text}}
    (folder / "open_clip_config.json").write_text(json.dumps(config))

    generator = torch.Generator().manual_seed(0)

    def draw(*shape):
        return torch.randn(shape, generator=generator) * shape[-1] ** -0.5

    weights = {
        "token_embedding.weight": draw(len(ids), width),
        "positional_embedding": draw(POSITIONS, width),
        "text_projection": draw(width, embedding_width),
    }
    norms = ["ln_final."]
    for layer in range(layers):
        block = f"transformer.resblocks.{layer}."
        norms += [f"{block}ln_1.", f"{block}ln_2."]
        for name, outputs, inputs in (
            ("attn.in_proj_", 3, 1),
            ("attn.out_proj.", 1, 1),
            ("mlp.c_fc.", 4, 1),
            ("mlp.c_proj.", 1, 4),
        ):
            weights[f"{block}{name}weight"] = draw(outputs * width, inputs * width)
            weights[f"{block}{name}bias"] = draw(outputs * width)
    for name in norms:
        weights[f"{name}weight"], weights[f"{name}bias"] = 1 + draw(width), draw(width)
    save_file(weights, folder / "open_clip_model.safetensors")
