# The paper's head on Qwen3-Coder-Next, for GPUs of 80 GB. The memory plan is in docs/clusters.md.
extends: paper
backbone:
  model: Qwen/Qwen3-Coder-Next
  precision: bfloat16
sharding:
  ranks: 4
