# The paper's head on Qwen3-Coder-Next, prefilled by vLLM on four GPUs of 80 GB: see docs/vllm.md.
extends: qwen3-coder-next
backbone:
  engine: vllm
  vllm_args: --max-model-len 16385 # one more than the recipe's window
sharding:
  pass_tokens: 16384
