"""Backbones loaded in parts: DeepSpeed ranks, and FP8 checkpoints."""

import itertools
import json

import numpy as np
import pytest
import safetensors.torch
import torch
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.ranks import on_ranks
from raypruner.backbone.config import BackboneConfig, ShardingConfig
from raypruner.backbone.prompts import Prompt
from raypruner.backbone.torch_engine.loading import load_language_model, load_model
from raypruner.backbone.torch_engine.sharding import ShardedBackbone, load_shard
from raypruner.backbone.tree import distinct_tokens, partition, partition_by_run
from raypruner.cluster.session import ray_session
from raypruner.support.errors import UserError
from tiny import assert_as_close_as_stock_bfloat16, branching_prompts, plain_pass, tiny_model

CPU = torch.device("cpu")
CASES = [
    ("qwen3_next", "parallel", None),
    ("qwen3_next", "zero3", None),
    ("mimo_v2_flash", "parallel", None),
    ("mimo_v2_flash", "zero3", 3),
    ("granitemoe", "parallel", 2),
    ("gemma2", "parallel", None),
]


def deepspeed_shared_memory():
    from deepspeed.comm import comm

    return comm.cdb.shm_comm_op


def run_cases(rank, folders):
    results = {}
    for model_type, experts, layer in CASES:
        config = BackboneConfig(folders[model_type], layer=layer, precision="float32")
        backbone = ShardedBackbone(load_shard(config, ShardingConfig(2, experts), CPU), pass_tokens=37)
        # Rank 0 has many passes to make. Rank 1 has one, then none, then is stopped.
        prompts = branching_prompts()[1:] if rank == 0 else branching_prompts()[:1]
        states = dict(backbone.hidden_states(prompts, [0] * len(prompts)))
        forwarded = backbone.forwarded_tokens
        list(backbone.hidden_states(prompts[: 1 - rank], [0]))
        try:
            late = list(backbone.hidden_states(prompts[:1], [0], lambda: rank == 1))
        except TimeoutError:
            late = None
        held = sum(getattr(p, "ds_tensor", p).nbytes + p.nbytes for p in backbone.model.parameters())
        held += sum(buffer.untyped_storage().nbytes() for buffer in backbone.model.buffers())
        results[model_type, experts, layer] = prompts, states, forwarded, late, held
        # The ranks take turns with a prefix cache, and the idle one makes passes without.
        cached, turns = ShardedBackbone(backbone.model, pass_tokens=37, cache_mb=9), []
        for turn, stop in enumerate((20, 20, 30, 30)):
            own = [branching_prompts()[0][:stop]] if turn % 2 == rank else []
            turns += [hidden for _, hidden in cached.hidden_states(own, [stop - 10], marks=[[stop]])]
        results["cached", model_type, experts, layer] = torch.cat(turns), cached.forwarded_tokens
    results["shared memory"] = deepspeed_shared_memory()
    return results


@pytest.fixture(scope="module")
def two_ranks(tmp_path_factory):
    models = {model_type: tiny_model(model_type) for model_type, _, _ in CASES}
    folders = {model_type: str(tmp_path_factory.mktemp(model_type)) for model_type in models}
    for model_type, model in models.items():
        model.save_pretrained(folders[model_type], max_shard_size="200KB")
    return models, folders, on_ranks(run_cases, 2, folders)


@pytest.mark.slow
@pytest.mark.parametrize("case", CASES, ids=str)
def test_two_ranks_with_uneven_work_match_the_whole_model_on_half_its_weights(two_ranks, case):
    models, folders, ranks = two_ranks
    model_type, _, layer = case
    whole = load_model(BackboneConfig(folders[model_type], layer=layer, precision="float32"), CPU)
    for rank, results in enumerate(ranks):
        prompts, states, forwarded, late, held = results[case]
        expected = {index: plain_pass(models[model_type], prompt, layer or -1) for index, prompt in enumerate(prompts)}
        torch.testing.assert_close(states, expected, atol=1e-4, rtol=0)
        assert forwarded == (sum(map(len, prompts)) if model_type == "gemma2" else distinct_tokens(prompts))
        assert (late is None) == (rank == 1)
        assert 0.49 < held / sum(weight.nbytes for weight in whole.parameters()) < 0.52


@pytest.mark.slow
@pytest.mark.parametrize("case", CASES, ids=str)
def test_each_rank_keeps_its_own_prefixes(two_ranks, case):
    models, _, ranks = two_ranks
    expected = plain_pass(models[case[0]], branching_prompts()[0], case[2] or -1)[10:]
    for results in ranks:
        states, forwarded = results["cached", *case]
        torch.testing.assert_close(states, expected, atol=1e-4, rtol=0)
        assert forwarded == 30


def run_on_the_gpu(rank, folder):
    model = load_shard(BackboneConfig(folder, precision="bfloat16"), ShardingConfig(), torch.device("cuda", 0))
    prompts = branching_prompts(scale=5)[: 4 if rank else None]
    states = dict(ShardedBackbone(model, pass_tokens=300).hidden_states(prompts, [0] * len(prompts)))
    return prompts, torch.cat([states[index] for index in range(len(prompts))]).cpu()


@pytest.mark.slow
@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize(("model_type", "count", "backend"), [("qwen3_next", 2, "gloo"), ("mimo_v2_flash", 1, "nccl")])
def test_ranks_on_a_gpu_are_as_close_to_float32_as_the_stock_model(tmp_path, model_type, count, backend):
    """NCCL allows one rank a GPU, so two that share it talk over gloo."""
    exact = tiny_model(model_type, initializer_range=0.05)
    exact.save_pretrained(tmp_path)
    for prompts, states in on_ranks(run_on_the_gpu, count, str(tmp_path), backend=backend):
        assert_as_close_as_stock_bfloat16(states, exact, prompts)


@given(st.lists(st.lists(st.integers(1, 2), min_size=1, max_size=9), max_size=12), st.integers(1, 5))
def test_each_prompt_is_dealt_once(token_lists, count):
    hands = partition([np.array(tokens, np.int32) for tokens in token_lists], count)
    assert len(hands) == count
    assert sorted(index for hand in hands for index in hand) == list(range(len(token_lists)))


def test_dealing_keeps_runs_together():
    prompts = [np.full(length, run, np.int32) for length in (10, 20, 30) for run in (1, 2)]
    assert partition(prompts, 2) == [[0, 2, 4], [1, 3, 5]]


def test_with_caches_a_run_goes_to_the_same_rank_whatever_comes_with_it():
    runs = [f"run {number}" for number in range(12)]
    hands = partition_by_run(runs, 3)
    assert all(hands) and sorted(index for hand in hands for index in hand) == list(range(12))
    for index, run in enumerate(runs):
        assert [bool(hand) for hand in partition_by_run([run], 3)] == [index in hand for hand in hands]


def quantize(weight, block=16):
    """FP8 values, a scale for each block, and what they stand for."""
    values, restored = torch.empty_like(weight, dtype=torch.float8_e4m3fn), torch.empty_like(weight)
    scales = torch.empty(-(-len(weight) // block), -(-weight.shape[1] // block))
    for row, column in np.ndindex(*scales.shape):
        part = slice(row * block, (row + 1) * block), slice(column * block, (column + 1) * block)
        scales[row, column] = weight[part].abs().max() / 448 * (1 + row % 3)  # unlike its neighbours'
        values[part] = (weight[part] / scales[row, column]).to(values.dtype)
        restored[part] = values[part].float() * scales[row, column]
    return values, scales, restored


@pytest.fixture
def fp8_mimo(tmp_path):
    """An FP8 checkpoint laid out like MiMo's (keys of 1.5 blocks, values of 1), and its twin in float32."""
    for name in ("fp8", "twin"):
        tiny_model("mimo_v2_flash", tie_word_embeddings=True).save_pretrained(tmp_path / name)
    twin = safetensors.torch.load((tmp_path / "twin/model.safetensors").read_bytes())
    narrow = dict(twin)
    for key in [key for key in twin if key.endswith("_proj.weight") and "o_proj" not in key]:
        narrow[key], narrow[f"{key}_scale_inv"], restored = quantize(twin[key])
        twin[key] = restored
    for layer in (0, 2):  # full attention: each of the 2 heads has its keys and values quantized as one matrix
        keys, values = (f"layers.{layer}.self_attn.{name}_proj.weight" for name in "kv")
        heads = [quantize(torch.cat(pair)) for pair in zip(twin[keys].chunk(2), twin[values].chunk(2), strict=True)]
        for key, rows, blocks in ((keys, slice(24), slice(2)), (values, slice(24, None), slice(2, None))):
            narrow[key] = torch.cat([head[0][rows] for head in heads])
            narrow[f"{key}_scale_inv"] = torch.cat([head[1][blocks] for head in heads])
            twin[key] = torch.cat([head[2][rows] for head in heads])
    for name, weights in (("fp8", narrow), ("twin", twin)):
        safetensors.torch.save_file(weights, tmp_path / name / "model.safetensors", {"format": "pt"})
    config = json.loads((tmp_path / "fp8/config.json").read_text())
    config["quantization_config"] = {"quant_method": "fp8", "fmt": "e4m3", "weight_block_size": [16, 16]}
    (tmp_path / "fp8/config.json").write_text(json.dumps(config))
    return tmp_path


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
def test_an_fp8_checkpoint_loads_as_the_weights_it_stands_for(fp8_mimo, precision):
    ours, twin = (
        load_model(BackboneConfig(str(fp8_mimo / name), precision=precision), CPU) for name in ("fp8", "twin")
    )
    torch.testing.assert_close(ours.state_dict(), twin.state_dict(), atol=0, rtol=0)
    torch.testing.assert_close(plain_pass(ours, range(40)), plain_pass(twin, range(40)))


def test_an_fp8_checkpoint_loads_for_generation_too(fp8_mimo):
    configs = [BackboneConfig(str(fp8_mimo / name), layer=2, precision="float32") for name in ("fp8", "twin")]
    ours, twin = (load_language_model(config, load_model(config, CPU)) for config in configs)
    assert ours.lm_head.weight is ours.model.embed_tokens.weight
    torch.testing.assert_close(*(model(torch.arange(40)[None]).logits for model in (ours, twin)))


def test_fp8_scales_of_another_shape_are_an_error(fp8_mimo):
    config = fp8_mimo / "fp8/config.json"
    config.write_text(config.read_text().replace("[16, 16]", "[16, 32]"))
    with pytest.raises(UserError, match="the FP8 scales of"):
        load_model(BackboneConfig(str(fp8_mimo / "fp8")), CPU)


@pytest.mark.slow
def test_deepspeeds_shared_memory_collectives_are_off(two_ranks):
    """They are switched off through a table of its own, since it has no setting for that."""
    assert [rank["shared memory"] for rank in two_ranks[2]] == [None, None]


@pytest.mark.slow
def test_a_group_of_ranks_stops_when_its_work_is_cancelled_and_goes_on_serving(backbone, cluster):
    with ray_session():
        import ray
        from ray.util.placement_group import placement_group
        from ray.util.scheduling_strategies import PlacementGroupSchedulingStrategy

        from raypruner.cluster.backbone_group import start_backbone
        from raypruner.cluster.resources import place

        placement = place("ranks", 1, 0.5, 0, 0, 2)

        def cancel_and_ask_again():
            group = start_backbone(backbone, ShardingConfig(2, pass_tokens=8), placement)
            long, short = (Prompt(np.arange(9), np.arange(n), np.zeros(n, np.int32), 16384) for n in (16000, 7))
            polls = itertools.count()
            try:
                group.features([long], lambda: next(polls) > 5)
            except TimeoutError:
                return group.forwarded_tokens, len(dict(group.features([short]))[0])

        strategy = PlacementGroupSchedulingStrategy(placement_group(placement.bundles()), 0)
        task = ray.remote(cancel_and_ask_again).options(scheduling_strategy=strategy, **placement.actor_options())
        forwarded, rows = ray.get(task.remote())
    assert forwarded < 8000 and rows == 7
