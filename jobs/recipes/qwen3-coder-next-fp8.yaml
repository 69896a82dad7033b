# The same on two GPUs of 80 GB, with the weights quantized to FP8 as they load: see docs/vllm.md.
extends: qwen3-coder-next-vllm
backbone:
  vllm_args: --max-model-len 16385 --quantization fp8
sharding:
  ranks: 2
