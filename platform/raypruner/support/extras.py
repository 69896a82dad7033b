"""What a plain install leaves out, and the extra that brings it."""

from importlib.util import find_spec

# The modules that each extra of pyproject.toml adds. A missing module is named with the first extra that has it.
_BACKBONE = ("torch", "transformers", "accelerate", "tokenizers", "huggingface_hub")
_DATA = ("pyarrow", "huggingface_hub")
_LLM = ("openai", "anthropic")
_MLFLOW = ("mlflow", "matplotlib", "boto3")
_RAY = ("ray", "deepspeed", *_BACKBONE)
_TRAIN = (*_RAY, *_DATA, *_LLM, *_MLFLOW, "optuna", "onnx", "onnxscript")
EXTRAS = {
    "data": _DATA,
    "llm": _LLM,
    "redis": ("redis",),
    "mlflow": _MLFLOW,
    "backbone": _BACKBONE,
    "ray": _RAY,
    "train": _TRAIN,
    "vllm": ("vllm",),
    "agent": ("minisweagent", "litellm"),
    "baselines": ("llmlingua", "headroom"),
    "bench": (*_TRAIN, "minisweagent", "dateutil"),
}


def is_installed(module: str) -> bool:
    return find_spec(module) is not None


def advice(module: str, extra: str | None = None) -> str | None:
    """Say how to get a missing module, or return None if no extra has it."""
    module = module.partition(".")[0]
    extra = extra or next((name for name, modules in EXTRAS.items() if module in modules), None)
    return extra and f"this needs {module}, which comes with the `{extra}` extra: pip install 'raypruner[{extra}]'"
