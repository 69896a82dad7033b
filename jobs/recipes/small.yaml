# The paper's head and loss on a backbone that a laptop can run, for a corpus of about a thousand steps.
backbone:
  model: HuggingFaceTB/SmolLM2-135M-Instruct
context:
  mode: short
  thought: true
  max_tokens: 4096
train:
  learning_rate: 3.0e-4
  batch_size: 4
  epochs: 8
