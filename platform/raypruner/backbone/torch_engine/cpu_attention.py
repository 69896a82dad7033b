"""Attention on a CPU, in parts that need no mask. Tensors are [tokens, heads, width]."""

import torch
from torch import Tensor
from torch.nn.functional import pad

Part = tuple[Tensor, Tensor]
"""Attention over some of the keys, and the log of its softmax's denominator."""

# On these CPUs torch's attention kernel runs at a quarter of the speed of its bfloat16 matrix products.
_HAS_FASTER_PRODUCTS = torch.cpu.get_capabilities().get("avx512_bf16") and not torch.cpu.get_capabilities().get(
    "amx_bf16"
)
_DIAGONAL_TOKENS = 512
# A product of fewer weights does not repay the making of its kernel, and one of more leaves the cache.
_FEWEST_WEIGHTS, _ROWS, _KEYS = 300_000, 3072, 4096
# Weights are made smaller by e to this power, which puts them in the middle of bfloat16's range below 1.
_HEADROOM = 45
# Below this, a sigmoid differs from the exponential by less than bfloat16 can show.
_LARGEST_WEIGHT = 2**-10


def attend(query: Tensor, key: Tensor, value: Tensor, scale: float, causal: bool = False) -> Part:
    """Run torch's kernel. `causal` needs as many keys as queries."""
    output, log_sum = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu(
        *(tensor.transpose(0, 1)[None] for tensor in (query, key, value)), is_causal=causal, scale=scale
    )
    return output[0].transpose(0, 1), log_sum[0].T


def attend_causally(query: Tensor, key: Tensor, value: Tensor, scale: float) -> Part:
    """The last query belongs to the last key."""
    parts, stop = [], len(key) - len(query)
    for block in query.tensor_split(-(-len(query) // _DIAGONAL_TOKENS) if _uses_products(query) else 1):
        start, stop = stop, stop + len(block)
        part = attend(block, key[start:stop], value[start:stop], scale, causal=True)
        parts.append(extend(part, block, key[:start], value[:start], scale))
    return join(parts)


def join(parts: list[Part]) -> Part:
    outputs, log_sums = zip(*parts, strict=True)
    return torch.cat(outputs), torch.cat(log_sums)


def extend(part: Part, query: Tensor, key: Tensor, value: Tensor, scale: float) -> Part:
    """Add more keys to what these queries have attended to."""
    if not len(key):
        return part
    is_large = len(query) * query.shape[1] // key.shape[1] * len(key) >= _FEWEST_WEIGHTS
    if is_large and _uses_products(query) and (extended := _extend_by_products(part, query, key, value, scale)):
        return extended
    output, log_sum = attend(query, key, value, scale)
    weight = torch.sigmoid(log_sum - part[1])[..., None]
    return torch.lerp(part[0].float(), output.float(), weight), torch.logaddexp(part[1], log_sum)


def _uses_products(query: Tensor) -> bool:
    return bool(_HAS_FASTER_PRODUCTS) and query.dtype == torch.bfloat16


def _extend_by_products(part: Part, query: Tensor, key: Tensor, value: Tensor, scale: float) -> Part | None:
    """Make the softmax's weights in one product, so that no score is rounded to bfloat16 before its exponential.

    oneDNN can apply a sigmoid to a product's float32 sums, but no exponential. Far below zero the two are equal, so
    the scores are shifted there, going by those that `part` has seen. If any is too high for that, this returns None.
    """
    shift, key_heads = (part[1] + _HEADROOM).to(query.dtype), key.shape[1]
    # The query heads that share a key head become further rows. A last value of 1 sums the weights.
    rows, biases = (one.unflatten(1, (key_heads, -1)).transpose(0, 1).flatten(1, 2) for one in (query * scale, -shift))
    keys, values = key.transpose(0, 1).contiguous(), pad(value, (0, 1), value=1).permute(1, 2, 0)
    sums = torch.zeros(key_heads, values.shape[1], rows.shape[1])
    row_blocks, key_blocks = -(-rows.shape[1] // _ROWS), -(-len(key) // _KEYS)
    for head in range(key_heads):
        blocks = rows[head].tensor_split(row_blocks), biases[head].tensor_split(row_blocks)
        for k, v in zip(keys[head].tensor_split(key_blocks), values[head].tensor_split(key_blocks, 1), strict=True):
            v = v.contiguous()
            for q, bias, total in zip(*blocks, sums[head].tensor_split(row_blocks, 1), strict=True):
                total += v @ torch.ops.mkldnn._linear_pointwise(k, q.contiguous(), bias.contiguous(), "sigmoid", [], "")
    sums = sums.unflatten(2, (len(query), -1)).permute(2, 0, 3, 1).flatten(1, 2)
    if not (sums[..., -1] < _LARGEST_WEIGHT).all():
        return None
    earlier = (part[1] - shift).exp()
    denominator = earlier + sums[..., -1]
    return (part[0] * earlier[..., None] + sums[..., :-1]) / denominator[..., None], shift + denominator.log()
