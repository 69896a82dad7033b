# The paper's head on MiMo-V2-Flash, for GPUs of 80 GB. The memory plan is in docs/clusters.md.
extends: paper
backbone:
  model: XiaomiMiMo/MiMo-V2-Flash
  precision: bfloat16 # the FP8 checkpoint is widened as it loads
sharding:
  ranks: 16
  pass_tokens: 16384
