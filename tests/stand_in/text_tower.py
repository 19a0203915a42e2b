"""A tiny random CLIP text tower in open_clip's format, with a token for each byte."""

import json
from pathlib import Path

import torch
from safetensors.torch import save_file
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers, processors

START, END = "<|startoftext|>", "<|endoftext|>"
WIDTH, HEADS, LAYERS, POSITIONS = 32, 2, 3, 160


def build(folder: Path, embedding_width: int = 48) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    vocabulary = [*sorted(pre_tokenizers.ByteLevel.alphabet()), START, END]
    ids = {token: i for i, token in enumerate(vocabulary)}
    tokenizer = Tokenizer(models.BPE(ids, []))
    tokenizer.normalizer = normalizers.Lowercase()
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.add_special_tokens([START, END])
    tokenizer.post_processor = processors.RobertaProcessing((END, ids[END]), (START, ids[START]))
    tokenizer.save(str(folder / "tokenizer.json"))

    text = {"context_length": POSITIONS, "width": WIDTH, "heads": HEADS, "layers": LAYERS}
    config = {"model_cfg": {"quick_gelu": True, "embed_dim": embedding_width, "text_cfg": text}}
    (folder / "open_clip_config.json").write_text(json.dumps(config))

    generator = torch.Generator().manual_seed(0)

    def draw(*shape):
        return torch.randn(shape, generator=generator) * shape[-1] ** -0.5

    weights = {
        "token_embedding.weight": draw(len(vocabulary), WIDTH),
        "positional_embedding": draw(POSITIONS, WIDTH),
        "text_projection": draw(WIDTH, embedding_width),
    }
    norms = ["ln_final."]
    for layer in range(LAYERS):
        block = f"transformer.resblocks.{layer}."
        norms += [f"{block}ln_1.", f"{block}ln_2."]
        for name, outputs, inputs in (
            ("attn.in_proj_", 3, 1),
            ("attn.out_proj.", 1, 1),
            ("mlp.c_fc.", 4, 1),
            ("mlp.c_proj.", 1, 4),
        ):
            weights[f"{block}{name}weight"] = draw(outputs * WIDTH, inputs * WIDTH)
            weights[f"{block}{name}bias"] = draw(outputs * WIDTH)
    for name in norms:
        weights[f"{name}weight"], weights[f"{name}bias"] = 1 + draw(WIDTH), draw(WIDTH)
    save_file(weights, folder / "open_clip_model.safetensors")
