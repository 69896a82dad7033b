# A head that reads generation's own prefill, on a backbone that calls tools: see docs/agents.md.
extends: line
backbone:
  model: ibm-granite/granite-4.0-350m
context:
  mode: history
  max_tokens: 16384
