# A head that scores whole lines from an early layer of a small backbone. Version 0.1 shipped it as `default`.
backbone:
  model: HuggingFaceTB/SmolLM2-135M-Instruct
  layer: 14
context:
  mode: short
  thought: true
  max_tokens: 1024 # longer outputs are read in chunks, which keeps the time linear
head:
  kind: line
  folds: 5
  dropout: 0.4
  rounds: 3
  recall: 0.94
  code_margin: 4
train:
  loss: bce
  learning_rate: 3.0e-3
  final_rate_fraction: 0
  warmup_fraction: 0.1
  weight_decay: 0.5
  batch_size: 8
  epochs: 16
  select_by: last # the folds then score a head that no validation line has picked
