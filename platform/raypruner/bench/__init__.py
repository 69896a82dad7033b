"""The paper's four agent benchmarks, with and without pruning."""
