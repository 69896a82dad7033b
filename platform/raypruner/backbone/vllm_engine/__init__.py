"""The engine on vLLM. vLLM reads these variables as it is imported, and hands them on to its own processes."""

import os

# It holds the id of the process that the ranks on its node must not outlive.
OWNER_VARIABLE = "RAYPRUNER_VLLM_OWNER"

os.environ.update(
    VLLM_NO_USAGE_STATS="1",
    VLLM_WORKER_MULTIPROC_METHOD="spawn",  # a process with threads must not fork
    VLLM_USE_V2_MODEL_RUNNER="0",  # our worker reads the batch of the runner that GPUs and CPUs have in common
    VLLM_ALLOW_LONG_MAX_MODEL_LEN="1",  # see `max_model_len` in options.py
)
for name, value in {
    "VLLM_LOGGING_LEVEL": "ERROR",
    "VLLM_LOGGING_STREAM": "ext://sys.stderr",
    "VLLM_CPU_OMP_THREADS_BIND": "nobind",  # or all replicas of a node would bind to the same cores
    "VLLM_ENABLE_V1_MULTIPROCESSING": "0",  # a single rank then shares the scheduler's process on a CPU too
}.items():
    os.environ.setdefault(name, value)
