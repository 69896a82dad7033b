"""The engine that runs a backbone on torch, sharded by DeepSpeed where it is large."""
