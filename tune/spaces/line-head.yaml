# What the line recipe's choices are worth, by cross-validation. Each variant changes one.
extends: line
sweep:
  variants:
    default: {}
    layer 4: {backbone.layer: 4}
    one round: {head.rounds: 1}
    dropout 0.55: {head.dropout: 0.55}
    size 96: {head.size: 96}
    balanced focal: {train.loss: balanced_focal}
    length not weighed: {head.weigh_length: false}
    30 epochs: {train.epochs: 30}
