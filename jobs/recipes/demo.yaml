# For the 33 steps of the bundled sample, which need more passes than a real corpus.
extends: small
train:
  epochs: 12
