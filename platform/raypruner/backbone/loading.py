"""Loading a frozen backbone up to the layer that the head reads."""

from typing import Any

import torch
import transformers
from safetensors import SafetensorError
from transformers import AutoConfig, AutoModel

from raypruner.backbone.config import BackboneConfig
from raypruner.errors import UserError, summary
from raypruner.hardware import compute_dtype

_PER_LAYER_SETTINGS = ("layer_types", "mlp_layer_types", "no_rope_layers")


def load_model(backbone: BackboneConfig, device: torch.device) -> Any:
    """The model without its LM head. Its last hidden state is transformers' `hidden_states[layer]`."""
    # Its report would list the LM head and the later layers, which are left out on purpose.
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    source: dict[str, Any] = {"revision": backbone.revision, "trust_remote_code": False}
    try:
        config = AutoConfig.from_pretrained(backbone.model, **source)
        cut_short = backbone.layer is not None and backbone.layer < config.num_hidden_layers
        if cut_short:
            config.num_hidden_layers = backbone.layer
            for name in _PER_LAYER_SETTINGS:
                if getattr(config, name, None):
                    setattr(config, name, getattr(config, name)[: backbone.layer])
        dtype = compute_dtype(backbone.precision, device)
        model, report = AutoModel.from_pretrained(
            backbone.model, config=config, dtype=dtype, use_safetensors=True, output_loading_info=True, **source
        )
    except (OSError, ValueError, SafetensorError) as error:
        raise UserError(f"backbone.model: cannot load {backbone.model}: {summary(error)}") from None
    if report["missing_keys"]:
        raise UserError(f"backbone.model: {backbone.model} lacks the weight {min(report['missing_keys'])}")
    if cut_short:
        if not hasattr(model, "norm"):
            raise UserError(f"backbone.layer: {config.model_type} models can be read at their last layer only")
        model.norm = torch.nn.Identity()
    return model.to(device).eval().requires_grad_(False)
