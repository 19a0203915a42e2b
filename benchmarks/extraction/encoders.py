"""Frozen patch encoders: UNI through timm, and any vision model through transformers."""

import hashlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from huggingface_hub.errors import HfHubHTTPError
from PIL import Image
from torch import Tensor, nn

from splits.errors import InputError

UNI_SOURCE = "hf-hub:MahmoodLab/UNI"
UNI_NAME = "uni_v1"
"""What TRIDENT records for the same model."""
_UNI_ALIASES = ("uni", UNI_NAME, "mahmoodlab/uni")
_UNI_ACCESS = (
    "UNI is gated: request access at https://huggingface.co/MahmoodLab/UNI, and once it is "
    "granted run `hf auth login` or set HF_TOKEN. An open model needs neither, for example "
    "--encoder facebook/dinov2-small."
)


@dataclass(frozen=True)
class Encoder:
    name: str
    network: nn.Module
    prepare: Callable[[list[Image.Image]], Mapping[str, Tensor]]
    """The model's own resizing and normalising. Safe to call from several threads."""
    embed: Callable[[Mapping[str, Tensor]], Tensor]
    """From prepared images to (images, D)."""

    def weights_digest(self) -> str:
        """Tells apart two models of one name, from a sample of each of their weights."""
        digest = hashlib.sha256()
        for weight in self.network.parameters():
            digest.update(weight.detach().flatten()[:256].cpu().numpy().tobytes())
        return digest.hexdigest()[:16]


def load_encoder(name: str) -> Encoder:
    """`uni`, or the hub name or folder of a transformers model."""
    encoder = _uni() if name.lower() in _UNI_ALIASES else _transformers_model(name)
    encoder.network.eval().requires_grad_(False)
    return encoder


def _uni() -> Encoder:
    import timm
    from timm.data import create_transform, resolve_data_config

    try:
        # The model card's call. Without init_values the LayerScale weights have no place.
        network = timm.create_model(
            UNI_SOURCE, pretrained=True, init_values=1e-5, dynamic_img_size=True
        )
    except (OSError, HfHubHTTPError) as error:
        raise InputError(f"UNI could not be downloaded ({_gist(error)}). {_UNI_ACCESS}") from error
    transform = create_transform(**resolve_data_config(network.pretrained_cfg, model=network))
    return Encoder(
        UNI_NAME,
        network,
        lambda images: {"pixels": torch.stack([transform(image) for image in images])},
        lambda inputs: network(inputs["pixels"]),
    )


def _transformers_model(name: str) -> Encoder:
    from transformers import AutoImageProcessor, AutoModel, logging

    logging.disable_progress_bar()
    logging.set_verbosity_error()  # It would list a classifier's unused head.
    try:
        # PIL's resizing, so that the features do not depend on whether torchvision is installed.
        processor = AutoImageProcessor.from_pretrained(name, backend="pil", trust_remote_code=False)
        network, report = AutoModel.from_pretrained(
            name, dtype=torch.float32, output_loading_info=True, trust_remote_code=False
        )
    except (OSError, ValueError, ImportError) as error:
        raise InputError(
            f"'{name}' could not be loaded as a transformers vision model ({_gist(error)}). "
            "Check the name; for a gated model, request access and run `hf auth login`."
        ) from error

    lacking = sorted(report["missing_keys"])
    if needed := [key for key in lacking if "pooler" not in key and "mask_token" not in key]:
        raise InputError(f"'{name}' has no weights for {needed[0]}, which would be left random.")
    if hasattr(network.config, "mask_ratio"):  # MAE hides random patches even when frozen.
        network.config.mask_ratio = 0.0
    weights = [key for key, _ in network.named_parameters()]
    has_class_token = any("cls_token" in key or "class_embedding" in key for key in weights)
    # ViT's dense pooler is no part of its pretraining, and is often absent from the checkpoint.
    pools = not any("pooler" in key for key in lacking) and "pooler.dense.weight" not in weights
    for key in lacking:  # Unused, but random values would change the digest.
        network.state_dict()[key].zero_()
    forward = getattr(network, "get_image_features", network)

    def embed(inputs: Mapping[str, Tensor]) -> Tensor:
        output: Any = forward(**inputs)
        if pools and (pooled := output.get("pooler_output")) is not None:
            return pooled.flatten(1)
        states = output.last_hidden_state
        if states.ndim == 4:
            return states.mean(dim=(2, 3))
        return states[:, 0] if has_class_token else states.mean(dim=1)

    recorded = Path(name).resolve().name if Path(name).is_dir() else name
    return Encoder(recorded, network, lambda images: processor(images, return_tensors="pt"), embed)


def _gist(error: Exception) -> str:
    return str(error).strip().partition("\n")[0].partition(". ")[0].rstrip(".")
