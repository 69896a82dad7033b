"""Expert parallelism beside ZeRO-3 alone, on two CPU ranks: python -m benchmarks.sharding --help"""

import argparse

import numpy as np
import torch

from benchmarks.ranks import on_ranks
from benchmarks.timing import report, warm_seconds
from raypruner.backbone.config import BackboneConfig, ShardingConfig
from raypruner.backbone.torch_engine.hardware import compute_dtype
from raypruner.backbone.torch_engine.loading import empty_model
from raypruner.backbone.torch_engine.sharding import ShardedBackbone, load_shard

RANKS, CPU = 2, torch.device("cpu")


def measure(rank, config, experts):
    backbone = ShardedBackbone(load_shard(config, ShardingConfig(RANKS, experts), CPU))
    rng, times = np.random.default_rng(rank), {}
    for length in (128, 1024):
        prompts = [rng.integers(0, backbone.model.config.vocab_size, length, dtype=np.int32)]
        times[length] = warm_seconds(lambda prompts=prompts: list(backbone.hidden_states(prompts, [0])), 5)
    return times, backbone.rank_weight_bytes


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="ibm-granite/granite-3.1-1b-a400m-instruct")
    parser.add_argument("--layer", type=int, default=6)
    options = parser.parse_args()
    config = BackboneConfig(options.model, layer=options.layer)
    whole = sum(weight.nbytes for weight in empty_model(config, compute_dtype("auto", CPU)).parameters())
    (zero3, zero3_bytes), (parallel, parallel_bytes) = (
        on_ranks(measure, RANKS, config, experts)[0] for experts in ("zero3", "parallel")
    )
    report("share of the weights on a rank", zero3=zero3_bytes / whole, parallel=parallel_bytes / whole)
    for length in zero3:
        times = {"zero3_ms": 1000 * zero3[length], "parallel_ms": 1000 * parallel[length]}
        report(f"a pass of {length} tokens on each rank", **times, speedup=zero3[length] / parallel[length])


if __name__ == "__main__":
    main()
