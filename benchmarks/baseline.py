"""SWE-Pruner Pro's recipe in plain transformers and torch. It shares no code with the product."""

import json
import math
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import torch
from torch import nn
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import DataLoader

SAMPLES_PER_GPU = 4


def render(tokenizer, record):
    def with_parsed_arguments(call):
        call = call.get("function", call)
        arguments = json.loads(call["arguments"]) if isinstance(call["arguments"], str) else call["arguments"]
        return {"function": {"name": call["name"], "arguments": arguments}}

    turns = [*record["history"], {"role": "assistant", "content": "", "tool_calls": [record["tool_call"]]}]
    messages = [{**m, "tool_calls": [with_parsed_arguments(c) for c in m.get("tool_calls") or ()]} for m in turns]
    messages.append({"role": "tool", "content": record["tool_response"]})
    return tokenizer.apply_chat_template(messages, tokenize=False)


@torch.no_grad()
def forward(model, tokens):
    """No logits and no cache, which is the least that stock transformers can do."""
    token_ids = torch.as_tensor(tokens, dtype=torch.int64, device=model.device)[None]
    return model(token_ids, use_cache=False).last_hidden_state[0]


def prefill(model, tokenizer, records, folder):
    """Every sample's whole prompt, one at a time, saved uncompressed by background threads."""
    with ThreadPoolExecutor(4) as writers:
        writes = []
        for number, record in enumerate(records):
            tokens = tokenizer.encode(render(tokenizer, record), add_special_tokens=False)
            output_tokens = len(tokenizer.encode(record["tool_response"], add_special_tokens=False))
            hidden = forward(model, tokens)[-output_tokens:].half().cpu().numpy()
            writes.append(writers.submit(np.savez, folder / str(number), hidden=hidden))
        for write in writes:
            write.result()


class MappedFeatures:
    """All samples in one memory-mapped float32 file."""

    def __init__(self, path, samples):
        """`samples` yields (hidden states, token labels, line count)."""
        self.samples, rows = [], 0
        with open(path, "wb") as file:
            for hidden, labels, line_count in samples:
                file.write(hidden.float().numpy().data)
                self.samples.append((slice(rows, rows + len(hidden)), labels, line_count))
                rows, self.width = rows + len(hidden), hidden.shape[1]
        self.hidden = np.memmap(path, np.float32, "r", shape=(rows, self.width))

    def __len__(self):
        return len(self.samples)

    def __getitem__(self, index):
        rows, labels, line_count = self.samples[index]
        return torch.from_numpy(np.array(self.hidden[rows])), labels, line_count


def _padded(samples):
    hidden, labels, line_counts = zip(*samples, strict=True)
    return pad_sequence(hidden, True), pad_sequence(labels, True, -1), torch.tensor(line_counts)


def _balanced_focal(logits, labels):
    bce = nn.functional.binary_cross_entropy_with_logits(logits, labels, reduction="none")
    focal = (1 - torch.exp(-bce)) ** 2 * bce
    return torch.stack([focal[labels == value].mean() for value in (0, 1) if (labels == value).any()]).mean()


def train(features, device, batch_size, epochs, rate=3e-5, dropout=0.4, seed=0):
    """Padded float32 batches of 4, accumulated up to `batch_size`. Returns each epoch's mean loss."""
    torch.manual_seed(seed)
    d = features.width
    blocks = [layer for _ in range(2) for layer in (nn.Linear(d, d), nn.GELU(), nn.Dropout(dropout))]
    mlp = nn.Sequential(nn.LayerNorm(d), *blocks, nn.Linear(d, 1)).to(device)
    embedding = nn.Embedding.from_pretrained(torch.zeros(8, d), freeze=False).to(device)
    edges = torch.tensor([2, 5, 10, 20, 50, 100, 200], device=device)
    parameters = [*mlp.parameters(), *embedding.parameters()]
    optimizer = torch.optim.AdamW(parameters, rate, weight_decay=0)
    total = epochs * math.ceil(len(features) / batch_size)
    warmup = total // 20

    def factor(step):
        if step < warmup:
            return (step + 1) / warmup
        return 0.75 + 0.25 * math.cos(math.pi * (step - warmup) / max(total - warmup - 1, 1))

    schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, factor)
    # Its four loader processes would only take cores from a CPU run.
    loading = {"num_workers": 4, "pin_memory": True} if device.type == "cuda" else {}
    curve = []
    for epoch in range(epochs):
        order = np.random.default_rng([seed, epoch]).permutation(len(features)).tolist()
        seen, loss_sum = 0, 0
        for batch in DataLoader(features, SAMPLES_PER_GPU, sampler=order, collate_fn=_padded, **loading):
            hidden, labels, line_counts = (tensor.to(device) for tensor in batch)
            logits = mlp(hidden + embedding((line_counts[:, None] > edges).sum(1))[:, None]).squeeze(-1)
            loss = sum(_balanced_focal(x[y >= 0], y[y >= 0]) for x, y in zip(logits, labels, strict=True))
            (loss / min(batch_size, len(features) - seen // batch_size * batch_size)).backward()
            seen, loss_sum = seen + len(hidden), loss_sum + loss.detach()
            if seen % batch_size == 0 or seen == len(features):
                nn.utils.clip_grad_norm_(parameters, 1.0)
                optimizer.step()
                schedule.step()
                optimizer.zero_grad()
        curve.append(float(loss_sum) / seen)
    return curve
