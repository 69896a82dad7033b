# A real MoE that two CPU ranks can run, to try the sharded path on a laptop.
extends: small
backbone:
  model: ibm-granite/granite-3.1-1b-a400m-instruct
  layer: 10
sharding:
  ranks: 2
