"""Running prompts through vLLM, and fetching from its worker their hidden states or a head's reading of them."""

import asyncio
import atexit
import os
import pickle
import threading
import uuid
from collections.abc import Coroutine, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from typing import Any, NamedTuple, TypeVar

import numpy as np
import safetensors.torch
import torch
from torch import Tensor, nn
from vllm import SamplingParams
from vllm.inputs import tokens_input
from vllm.v1.engine.async_llm import AsyncLLM

from raypruner.backbone.config import BackboneConfig, ShardingConfig
from raypruner.backbone.engine import ShouldStop, never, raise_if
from raypruner.backbone.prompts import Prompt
from raypruner.backbone.vllm_engine import OWNER_VARIABLE
from raypruner.backbone.vllm_engine.captures import WANTED
from raypruner.backbone.vllm_engine.options import configure
from raypruner.support.errors import UserError

Value = TypeVar("Value")
_POLL_S = 0.05


class Reduction(NamedTuple):
    """The arguments with which a head from `add_head` reads an output's states."""

    head: str
    token_lines: list[int]
    line_count: int


class VllmEngine:
    """The vLLM `Engine`. vLLM has processes of its own, and all calls to them are made on one event loop."""

    device = torch.device("cpu")

    def __init__(
        self, backbone: BackboneConfig, sharding: ShardingConfig, cache_mb: float = 0, ray_group: Any = None
    ) -> None:
        """With a Ray placement group, each rank is an actor in one of its GPU bundles. Otherwise all run here."""
        os.environ["OMP_NUM_THREADS"] = str(torch.get_num_threads())
        if ray_group is None:
            os.environ.update(VLLM_HOST_IP="127.0.0.1", GLOO_SOCKET_IFNAME="lo", NCCL_SOCKET_IFNAME="lo")
            os.environ[OWNER_VARIABLE] = str(os.getpid())
        self.options, config = configure(backbone, sharding, cache_mb, on_ray=ray_group is not None)
        config.parallel_config.placement_group = ray_group
        self.window: int = config.model_config.max_model_len - 1
        self.forwarded_tokens = self.reused_tokens = 0
        self._loop = asyncio.new_event_loop()
        threading.Thread(target=self._loop.run_forever, daemon=True, name="vllm").start()
        try:
            self.llm = self.submit(_start(config)).result()
        except RuntimeError:  # it says no more than that
            raise UserError("backbone.engine: vLLM did not start; it says why above, or in Ray's worker logs") from None
        atexit.register(self.close)
        self.rank_weight_bytes: int = max(self.submit(self.llm.collective_rpc("weight_bytes")).result())

    @property
    def has_failed(self) -> bool:
        return self.llm.errored

    def close(self) -> None:
        self._loop.call_soon_threadsafe(self.llm.output_handler.cancel)  # or it would log the end as a failure
        self.llm.shutdown()
        self.llm.shutdown = lambda: None  # its finalizer would call it once more, and fail as Python exits

    def submit(self, work: Coroutine[Any, Any, Value]) -> Future[Value]:
        """Run a coroutine on the engine's loop. Cancelling the future aborts its requests."""
        return asyncio.run_coroutine_threadsafe(work, self._loop)

    def add_head(self, network: nn.Module) -> str:
        """Put a copy of a module that has `Network.read` beside the hidden states, and return its name there."""
        name = uuid.uuid4().hex
        self.submit(self.llm.collective_rpc("add_head", args=(name, pickle.dumps(network)))).result()
        return name

    def features(
        self, prompts: Sequence[Prompt], should_stop: ShouldStop = never, reductions: Sequence[Reduction] = ()
    ) -> Iterator[tuple[int, Tensor]]:
        """With a reduction for each prompt, readings are yielded in place of the features."""
        # An output must be computed for its own prompt before a later step's history puts it in the prefix cache.
        order = sorted(range(len(prompts)), key=lambda index: (prompts[index].run, len(prompts[index].context)))
        pending = {self.submit(self._run(prompts[i], reductions[i] if reductions else None)): i for i in order}
        try:
            while pending:
                raise_if(should_stop)
                for done in wait(pending, _POLL_S, FIRST_COMPLETED).done:
                    yield pending.pop(done), done.result()
        finally:
            for future in pending:
                future.cancel()

    async def take(self, keys: Sequence[str], reduction: Reduction | None) -> Tensor | None:
        """Fetch the stretches that requests have named under `WANTED`, or None if the prefix cache had part of one."""
        answer, *_ = await self.llm.collective_rpc("take_states", args=(keys, reduction))
        if isinstance(answer, str):
            raise RuntimeError(f"reading the hidden states failed with {answer}")
        return None if answer is None else safetensors.torch.load(answer)["value"]

    async def _run(self, prompt: Prompt, reduction: Reduction | None) -> Tensor:
        chunks = prompt.chunks()
        if (longest := max(map(len, chunks))) > self.window:
            raise UserError(f"backbone.vllm_args: --max-model-len must be above the {longest} tokens of a prompt")
        for uses_cache in (True, False):
            keys = await asyncio.gather(*(self._prefill(chunk, len(prompt.context), uses_cache) for chunk in chunks))
            if (value := await self.take(keys, reduction)) is not None:
                return value
        raise RuntimeError("vLLM gave no hidden states")

    async def _prefill(self, tokens: np.ndarray, start: int, uses_cache: bool) -> str:
        key = uuid.uuid4().hex
        sampling = SamplingParams(
            max_tokens=1,
            temperature=0,
            detokenize=False,
            skip_reading_prefix_cache=not uses_cache,
            extra_args={WANTED: [(key, start, len(tokens))]},
        )
        async for output in self.llm.generate(tokens_input(tokens.tolist()), sampling, key):
            cached = output.num_cached_tokens or 0
        self.forwarded_tokens += len(tokens) - cached
        self.reused_tokens += cached
        return key


async def _start(config: Any) -> AsyncLLM:
    return AsyncLLM.from_vllm_config(config, disable_log_stats=True)
