# The head that ships in the package: see docs/model-card.md. It reads no backbone.
head:
  kind: light
  folds: 5
  size: 64
  projection: 16
  rounds: 2
  dropout: 0.2
  recall: 0.92
  quote_weight: 0.5
  temperature: 1.25
  marker_chars: 16
train:
  loss: bce
  learning_rate: 3.0e-3
  final_rate_fraction: 0
  warmup_fraction: 0.06
  weight_decay: 0.7
  batch_size: 20
  epochs: 3
  precision: float32
  select_by: last # the folds then score a head that no validation line has picked
