"""Loading a frozen backbone up to the layer that the head reads."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import torch
import transformers
from safetensors import SafetensorError
from torch import nn
from transformers import AutoConfig, AutoModel, AutoModelForCausalLM

from raypruner.backbone.config import BackboneConfig
from raypruner.backbone.torch_engine.checkpoint import Checkpoint, is_fp8
from raypruner.backbone.torch_engine.hardware import compute_dtype
from raypruner.support.errors import UserError, summary

_PER_LAYER_SETTINGS = ("layer_types", "mlp_layer_types", "no_rope_layers")


def load_model(backbone: BackboneConfig, device: torch.device) -> Any:
    """Load the model without its LM head. Its last hidden state is transformers' `hidden_states[layer]`."""
    return _load(backbone, AutoModel, compute_dtype(backbone.precision, device), device).to(device)


def load_language_model(backbone: BackboneConfig, loaded: Any) -> Any:
    """Load all layers and the LM head. The weights that `loaded`, from `load_model`, has are shared with it."""
    model = _load(replace(backbone, layer=None), AutoModelForCausalLM, loaded.dtype, torch.device("cpu"))
    own = dict(model.base_model.named_parameters())
    for name, weight in loaded.named_parameters():
        if name in own:  # a new Parameter would undo the tie between the embeddings and the LM head
            own[name].data = weight.data
    return model.to(loaded.device)


def _load(backbone: BackboneConfig, kind: Any, dtype: torch.dtype, device: torch.device) -> Any:
    with loading(backbone):
        config, cut_short = _config(backbone)
        if is_fp8(config):  # transformers' own reading of MiMo's scales is wrong: see `dequantize`
            model = empty_model(backbone, dtype, kind)
            checkpoint, tied = Checkpoint(backbone, model, device), model.all_tied_weights_keys
            weights = {
                name: checkpoint.read(name, like) for name, like in model.state_dict().items() if name not in tied
            }
            model.load_state_dict(weights | {name: weights[source] for name, source in tied.items()}, assign=True)
            model.tie_weights()
            return model
        model, report = kind.from_pretrained(
            backbone.model,
            config=config,
            dtype=dtype,
            use_safetensors=True,
            output_loading_info=True,
            **backbone.source(),
        )
    if report["missing_keys"]:
        raise UserError(f"backbone.model: {backbone.model} lacks the weight {min(report['missing_keys'])}")
    return _frozen(model, cut_short)


def empty_model(backbone: BackboneConfig, dtype: torch.dtype, kind: Any = AutoModel) -> Any:
    """Build the model with its parameters on the meta device, which takes no memory."""
    from accelerate import init_empty_weights

    with loading(backbone), init_empty_weights(include_buffers=False):
        config, cut_short = _config(backbone)
        model = kind.from_config(config, dtype=dtype, trust_remote_code=backbone.trust_remote_code)
    for name, tensor in (*model.named_parameters(), *model.named_buffers()):
        if any(part in name for part in model._keep_in_fp32_modules_strict or ()):
            tensor.data = tensor.data.float()
    return _frozen(model, cut_short)


def quiet_transformers() -> None:
    """Its report would list the LM head and the later layers, which are left out on purpose."""
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()


@contextmanager
def loading(backbone: BackboneConfig) -> Iterator[None]:
    """Turn a library's failure to read the backbone into one line."""
    quiet_transformers()
    try:
        yield
    except (OSError, ValueError, SafetensorError) as error:
        if "trust_remote_code" in str(error):
            raise UserError(
                f"{backbone.model} needs its own code to run; set trust_remote_code to allow that"
            ) from None
        raise UserError(f"backbone.model: cannot load {backbone.model}: {summary(error)}") from None


def _config(backbone: BackboneConfig) -> tuple[Any, bool]:
    config = AutoConfig.from_pretrained(backbone.model, **backbone.source())
    cut_short = backbone.layer is not None and backbone.layer < config.num_hidden_layers
    if cut_short:
        config.num_hidden_layers = backbone.layer
        for name in _PER_LAYER_SETTINGS:
            if getattr(config, name, None):
                setattr(config, name, getattr(config, name)[: backbone.layer])
    return config, cut_short


def _frozen(model: Any, cut_short: bool) -> Any:
    if cut_short:
        if not hasattr(model, "norm"):
            raise UserError(f"backbone.layer: {model.config.model_type} models can be read at their last layer only")
        model.norm = nn.Identity()
    return model.eval().requires_grad_(False)
