# SWE-Pruner Pro's recipe, spelled out. Extend it with a backbone.
data: ayanami-kitasan/swe-pruner-pro-training-corpus
split:
  fraction: 0.1
context:
  mode: history
  thought: false
  max_tokens: 16384
head:
  dropout: 0.4
  length_embedding: true
  threshold: 0.5
train:
  loss: balanced_focal
  learning_rate: 3.0e-5
  final_rate_fraction: 0.5
  warmup_fraction: 0.05
  weight_decay: 0
  gradient_clip: 1.0
  epochs: 10
  batch_size: 32 # the paper's 4 samples on each of 8 GPUs
resources:
  prefill_gpus: 1
  train_gpus: 1
