"""vLLM's hidden states beside the torch engine's, on tiny random mixtures of experts."""

import itertools
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest

from benchmarks.agreement import agreement, features, torch_features
from examples import listing, run_records, step
from raypruner.backbone.config import ContextConfig, ShardingConfig
from raypruner.backbone.engine import load_engine
from raypruner.backbone.prompts import Prompt, PromptBuilder
from raypruner.logs.step import Step
from raypruner.support.errors import UserError
from services import wait_for
from vllm_probe import ARGS, probe, tiny_backbone

PASS_TOKENS = 320


@pytest.fixture(scope="module", params=[("qwen3_moe", None), ("qwen3_next", 2)], ids=str)
def backbone(request, tmp_path_factory):
    model_type, layer = request.param
    return tiny_backbone(tmp_path_factory.mktemp(model_type), model_type, layer=layer, engine="vllm", vllm_args=ARGS)


@pytest.fixture(scope="module")
def started(backbone):
    engine = load_engine(backbone, PASS_TOKENS)
    yield engine
    engine.close()


@pytest.fixture
def engine(started):
    assert started.submit(started.llm.reset_prefix_cache()).result()
    probe(started, "record_passes")
    yield started
    wait_for(lambda: probe(started, "held_captures") == 0, 10)


def random_prompt(context, output, seed=0):
    tokens = np.random.default_rng(seed).integers(3, 3000, context + output, dtype=np.int32)
    return Prompt(tokens[:context], tokens[context:], np.zeros(output, np.int32), 4096)


def assert_each_agrees(backbone, prompts, found):
    """Two roundings that each miss float32 by some distance lie about 1.4 times as far from each other."""
    for own, narrow, exact in zip(found, *torch_features(backbone, prompts), strict=True):
        figures = agreement([own], [narrow], [exact])
        assert figures["vllm_to_torch"] < 1.5 * figures["torch_to_float32"] < 0.1


def test_batched_chunked_and_cached_prompts_agree_with_the_torch_engine(backbone, engine):
    steps = [Step.from_dict(record) for run in range(2) for record in run_records(run, turns=4, lines=40)]
    prompts = list(map(PromptBuilder.load(backbone, ContextConfig(max_tokens=4096, thought=True)).build, steps[::-1]))
    prompts.append(PromptBuilder.load(backbone, ContextConfig(max_tokens=512)).build(step(listing(90))))
    assert len(prompts[-1].chunks()) > 2
    reused = engine.reused_tokens
    found = features(engine, prompts)
    print("agreement", agreement(found, *torch_features(backbone, prompts)))
    assert_each_agrees(backbone, prompts, found)
    passes = probe(engine, "recorded_passes")
    assert max(map(len, passes)) > 1 and engine.reused_tokens > reused
    assert len({name for one in passes for name in one}) == sum(len(prompt.chunks()) for prompt in prompts)


def test_an_output_that_is_partly_in_the_prefix_cache_is_computed_again(backbone, engine):
    first = random_prompt(100, 3000)
    prompts = [first, replace(first, output=np.concatenate([first.output, first.output[:100]]))]
    found = [features(engine, [prompt])[0] for prompt in prompts]
    assert len({name for one in probe(engine, "recorded_passes") for name in one}) == 3
    assert_each_agrees(backbone, prompts, found)


def test_a_request_that_is_preempted_within_its_output_gets_each_state_once(backbone, engine):
    prompts = [random_prompt(50, 4046, seed) for seed in range(3)]  # each fills the window
    with ThreadPoolExecutor(1) as thread:
        work = thread.submit(features, engine, prompts)
        while len(probe(engine, "recorded_passes")) < 2:
            pass
        assert engine.submit(engine.llm.reset_prefix_cache(reset_running_requests=True)).result()
    starts = [(name, start) for one in probe(engine, "recorded_passes") for name, (start, _) in one.items()]
    assert any(starts.count((name, 0)) == 2 for name, _ in starts)
    assert_each_agrees(backbone, prompts, work.result())


def test_stopped_work_is_aborted_and_leaves_nothing_behind(engine):
    prompts = [random_prompt(50, 4000, seed) for seed in range(20)]
    with pytest.raises(TimeoutError):
        list(engine.features(prompts, should_stop=lambda: len(probe(engine, "recorded_passes")) > 1))
    wait_for(lambda: probe(engine, "running_requests") == 0, 10)
    counts = itertools.chain.from_iterable(one.values() for one in probe(engine, "recorded_passes"))
    assert sum(count for _, count in counts) < 10 * 4000


def test_a_prompt_past_the_engines_window_is_refused(engine):
    with pytest.raises(UserError, match="--max-model-len must be above the 4097 tokens"):
        features(engine, [replace(random_prompt(97, 4000), max_tokens=8192)])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--no-such-option", "unrecognized arguments: --no-such-option"),
        ("--max-num-seqs many", "--max-num-seqs"),
        ("--worker-cls other.Worker", "--worker-cls follows from raypruner's own settings"),
        ("--pipeline-parallel-size 2", "under pipeline parallelism"),
        ("--quantization none-such", "none-such"),
    ],
)
def test_bad_options_are_refused_before_anything_starts(backbone, arguments, message):
    from raypruner.backbone.vllm_engine.options import configure

    with pytest.raises(UserError, match=f"backbone.vllm_args: .*{message}"):
        configure(replace(backbone, vllm_args=arguments), ShardingConfig(), 0, on_ray=False)
