# The head behind --head fast: fewer and narrower members.
extends: default
head:
  folds: 3
  size: 32
  rounds: 1
