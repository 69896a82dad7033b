"""Prefill and head training at the paper's widths: python -m benchmarks.gpu --help"""

import argparse
import time
from importlib.util import find_spec

import numpy as np
import torch
import transformers

from benchmarks import baseline, corpus_prefill, head_training, qwen3_next, workloads
from benchmarks.timing import report, seconds, warm_seconds
from raypruner.backbone.torch_engine.hardware import default_device

PAPER_SAMPLES, PAPER_EPOCHS, PAPER_BATCH = 22_609, 10, 32
SECTIONS = ("prompts", "corpus", "training")


def matmul_tflops(device, size):
    a, b = (torch.randn(size, size, device=device, dtype=torch.bfloat16) for _ in range(2))
    return 10 * 2 * size**3 / warm_seconds(lambda: [a @ b for _ in range(10)], 3) / 1e12


def compare_prompts(model, backbone, count, length, peak):
    rng = np.random.default_rng(0)
    prompts = [rng.integers(0, model.config.vocab_size, length, dtype=np.int32) for _ in range(count)]

    def stock():
        for prompt in prompts:
            baseline.forward(model, prompt)

    ours = warm_seconds(lambda: list(backbone.hidden_states(prompts, [0] * count)), 5)
    times = {"stock": warm_seconds(stock, 3)}
    if model.device.type == "cuda" and find_spec("fla"):
        with qwen3_next.stock_with_fla():
            times["stock_with_fla"] = warm_seconds(stock, 3)
    tflops = count * qwen3_next.flops(model, length) / ours / 1e12
    report(
        f"prefill, {count} x {length} tokens",
        ours_ms=1000 * ours,
        **{f"{name}_ms": 1000 * elapsed for name, elapsed in times.items()},
        **{f"speedup_over_{name}": elapsed / ours for name, elapsed in times.items()},
        tflops=tflops,
        share_of_peak=tflops / peak,
    )


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--corpus", nargs="+", help="labelled steps as JSON Lines; default: synthetic ones")
    parser.add_argument("--tokenizer", help="a hub id or folder; default: one trained on the spot")
    parser.add_argument("--only", nargs="+", choices=SECTIONS, default=SECTIONS)
    parser.add_argument("--tiny", action="store_true", help="small enough for a CPU; shows the mechanics only")
    parser.add_argument("--dollars-per-hour", type=float, default=3.0, help="one GPU's price, for the estimate")
    options = parser.parse_args(arguments)
    started, device, tiny = time.monotonic(), default_device(), options.tiny
    if device.type != "cuda" and not tiny:
        parser.error("no GPU found; --tiny runs on the CPU")
    transformers.logging.set_verbosity_error()

    peak = matmul_tflops(device, 256 if tiny else 8192)
    name = torch.cuda.get_device_name() if device.type == "cuda" else "CPU"
    versions = {"torch": torch.__version__, "transformers": transformers.__version__, "fla": bool(find_spec("fla"))}
    report("machine", device=name, **versions, peak_bfloat16_tflops=peak)
    load = transformers.AutoTokenizer.from_pretrained
    tokenizer = load(options.tokenizer) if options.tokenizer else workloads.offline_tokenizer()
    records = (
        workloads.read_jsonl(options.corpus) if options.corpus else workloads.synthetic_records(1 if tiny else 200)
    )

    corpus = None
    if {"prompts", "corpus"} & set(options.only):
        model = qwen3_next.build(device, tiny)
        backbone = corpus_prefill.packed_twin(model)
        warm_up = seconds(lambda: qwen3_next.check_features(model, backbone, 512 if tiny else 4096))
        report("checks, with compiling and tuning of kernels", seconds=warm_up)
        if "prompts" in options.only:
            for count, length in [(1, 1024), (4, 64)] if tiny else [(1, 16384), (64, 1024)]:
                compare_prompts(model, backbone, count, length, peak)
        if "corpus" in options.only:
            corpus = corpus_prefill.compare("prefill, corpus", model, backbone, tokenizer, records)
        del model, backbone
        torch.cuda.empty_cache()

    if "training" in options.only:
        lengths, widths = head_training.output_lengths(tokenizer, records), (32, 64) if tiny else (2048, 4096)
        variants = {"default": {"epochs": PAPER_EPOCHS}, "streamed": {"epochs": 2, "cache_gb": 0}}
        rates = [head_training.compare(lengths, width, device, PAPER_BATCH, variants) for width in widths]
        head_training.check_loss_curve(lengths[:128], widths[0], device, PAPER_BATCH)
        if corpus:
            layers = qwen3_next.PAPER_LAYERS / qwen3_next.LAYERS
            prefill_hours = PAPER_SAMPLES * layers * corpus["ours_s"] / corpus["samples"] / 3600
            training_hours = PAPER_SAMPLES * PAPER_EPOCHS * np.mean(lengths) / rates[0]["streamed"] / 3600
            report(
                f"ESTIMATE for {PAPER_SAMPLES} such samples on all layers, without the cost of sharding the model",
                prefill_gpu_hours=prefill_hours,
                baseline_prefill_gpu_hours=prefill_hours * corpus["speedup"],
                training_gpu_hours=training_hours,
                dollars=(prefill_hours + training_hours) * options.dollars_per_hour,
            )
    report("total", seconds=time.monotonic() - started)


if __name__ == "__main__":
    main()
