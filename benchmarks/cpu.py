"""Prefill with whole histories and head training, on the CPU: python -m benchmarks.cpu --help"""

import argparse

import torch
from transformers import AutoModel, AutoTokenizer, LlamaConfig

from benchmarks import baseline, corpus_prefill, head_training, workloads


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--corpus", nargs="+", help="labelled steps as JSON Lines; default: synthetic ones")
    parser.add_argument("--runs", help="whole runs as JSON Lines with `messages`")
    parser.add_argument("--tokenizer", default="ibm-granite/granite-4.0-350m")
    parser.add_argument("--only", choices=["prefill", "training"])
    options = parser.parse_args()
    tokenizer = AutoTokenizer.from_pretrained(options.tokenizer)
    records = workloads.read_jsonl(options.corpus) if options.corpus else workloads.synthetic_records(40)

    if options.only != "training":
        torch.manual_seed(0)
        shape = {"hidden_size": 64, "intermediate_size": 256, "num_attention_heads": 1, "num_hidden_layers": 2}
        model = AutoModel.from_config(LlamaConfig(vocab_size=len(tokenizer), **shape)).eval()
        backbone = corpus_prefill.packed_twin(model)
        baseline.forward(model, range(2048))
        corpus_prefill.compare("prefill, corpus", model, backbone, tokenizer, records)
        if options.runs:
            steps = workloads.steps_of_runs(run["messages"] for run in workloads.read_jsonl([options.runs]))
            corpus_prefill.compare("prefill, whole runs", model, backbone, tokenizer, steps)

    if options.only != "prefill":
        lengths, device = head_training.output_lengths(tokenizer, records), torch.device("cpu")
        variants = {"default": {"epochs": 1}, "float32": {"epochs": 1, "precision": "float32"}}
        head_training.compare(lengths, 576, device, batch_size=4, variants=variants)
        head_training.check_loss_curve(lengths[:32], 576, device, batch_size=4)


if __name__ == "__main__":
    main()
