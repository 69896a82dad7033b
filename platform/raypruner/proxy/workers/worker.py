"""A worker scores outputs with the heads and baselines that it holds. It needs no Ray."""

import asyncio
import logging
import time
from collections import Counter
from collections.abc import AsyncGenerator, Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import aclosing
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

from raypruner.backbone.config import BackboneConfig
from raypruner.backbone.engine import Engine, load_engine
from raypruner.baselines import load_baseline, usual_name
from raypruner.generation.wire import Refusal
from raypruner.heads.saved_head import SavedHead
from raypruner.heads.scorer import Scorer
from raypruner.logs.step import Step
from raypruner.proxy.settings import ServeSettings
from raypruner.proxy.workers.heads import HEADS_KEPT, NamedHead
from raypruner.proxy.workers.queue import BackboneQueue, Job
from raypruner.pruning.pruner import Pruner
from raypruner.pruning.target import Target
from raypruner.support.errors import UserError, summary

if TYPE_CHECKING:
    from raypruner.generation.host import ChatHost
    from raypruner.generation.vllm_host import VllmHost

logger = logging.getLogger(__name__)
UNKNOWN_HEAD = "unknown_head"
# A CPU is as fast with one output as with several. A GPU is not busy with less.
_BATCH_CHARS = {"cpu": 0, "cuda": 128_000}


@dataclass(frozen=True)
class Result:
    """Failures travel as values: Ray would log an exception, whose message may quote a prompt."""

    value: Any = None
    reason: str | None = None
    error: str | None = None
    counts: dict[str, float] = field(default_factory=dict)


@dataclass
class _Served:
    head: NamedHead
    engine: Engine | None
    pruner: Pruner
    vllm_host: "VllmHost | None"

    @cached_property
    def chat(self) -> "ChatHost | VllmHost":
        if self.vllm_host:
            return self.vllm_host
        if not self.engine:
            raise Refusal("this head has no backbone to generate with; give `raypruner serve` an --upstream", 501)
        from raypruner.generation.host import ChatHost

        return ChatHost(self.head.saved, self.pruner.scorer)  # type: ignore[arg-type]


class Worker:
    def __init__(
        self,
        head: NamedHead,
        settings: ServeSettings,
        start_engine: Callable[[BackboneConfig], Engine] | None = None,
        prepare_thread: Callable[[], None] = lambda: None,
    ) -> None:
        """By default, a head's backbone is loaded in this process."""
        here = partial(load_engine, pass_tokens=settings.sharding.pass_tokens, cache_mb=settings.prefix_cache_mb)
        self._settings, self._start_engine = settings, start_engine or here
        self._heads: dict[str, _Served] = {}
        _on_temporary_thread(self._load, head)
        self._baselines = {
            name: Pruner(_on_temporary_thread(load_baseline, name, settings.baseline), settings.guards)
            for name in set(map(usual_name, settings.backends))
        }
        engine = self._heads[head.id].engine
        sharded, on_vllm = settings.sharding.ranks > 1, _is_on_vllm(head.saved)
        usual = _BATCH_CHARS["cuda" if sharded or on_vllm else engine.device.type] if engine else 0
        batch_chars = usual if settings.batch_chars is None else settings.batch_chars
        # The ranks of a sharded torch engine make their passes on their own, and take one call at a time.
        self._queue = BackboneQueue(batch_chars, prepare_thread, interleaves=on_vllm or not sharded)
        self._loading, self._reported = asyncio.Lock(), Counter[str]()

    async def ready(self) -> Result:
        if any(engine.has_failed for engine in self._engines()):
            return Result(reason="error", error="the backbone's engine has ended")
        return Result()

    async def load(self, head: NamedHead) -> Result:
        async with self._loading:
            if head.id in self._heads:
                return Result()
            return await self._result(asyncio.to_thread(_on_temporary_thread, self._load, head))

    async def read(self, head_id: str, step: Step, seconds: float, awaited: bool) -> Result:
        if not (served := self._heads.get(head_id)):
            return Result(reason=UNKNOWN_HEAD)
        return await self._result(self._run(Job(served.pruner.scorer, step, time.monotonic() + seconds, awaited)))

    async def prune(self, name: str, step: Step, target: Target, seconds: float) -> Result:
        """`name` is a head's id or a baseline."""
        served = self._heads.get(name)
        if not (pruner := served.pruner if served else self._baselines.get(name)):
            return Result(reason=UNKNOWN_HEAD)
        decide = partial(pruner.decide, step, target=target)
        return await self._result(self._run(Job(pruner.scorer, step, time.monotonic() + seconds, True, decide)))

    async def generate(
        self, head_id: str, body: dict[str, Any], outputs: dict[int, str], caller: str
    ) -> AsyncGenerator[Result]:
        """Yield the events of `ChatHost.answer`. A refusal is the value of a failed result: its status and body."""
        if not (served := self._heads.get(head_id)):
            yield Result(reason=UNKNOWN_HEAD)
            return
        try:
            async with aclosing(served.chat.answer(body, outputs, caller)) as events:
                async for event in events:
                    yield Result(event)
        except Refusal as refusal:
            yield Result((refusal.status, refusal.body()), "refused")
        except Exception as error:
            yield _failure(error)

    def _load(self, head: NamedHead) -> None:
        saved = head.saved.with_verified_backbone()  # this node's copy of the backbone may not be the sender's
        same = (one.engine for one in self._heads.values() if one.head.saved.backbone == saved.backbone)
        if (engine := next(same, None)) is None and saved.backbone:
            if self._engines() and (self._settings.sharding.ranks > 1 or _is_on_vllm(saved)):
                raise UserError("a sharded or vLLM replica takes only heads for the backbone and layer that it holds")
            engine = self._start_engine(saved.backbone)
        scorer, vllm_host = _on_vllm(saved, engine) if _is_on_vllm(saved) else (saved.scorer(engine), None)
        pruner = Pruner(scorer, self._settings.guards, self._settings.target())
        served = _Served(replace(head, saved=saved), engine, pruner, vllm_host)
        self._heads = dict([*self._heads.items(), (head.id, served)][-HEADS_KEPT:])

    def _engines(self) -> set[Engine]:
        return {served.engine for served in self._heads.values() if served.engine}

    async def _run(self, job: Job) -> Any:
        return await asyncio.wrap_future(self._queue.submit(job))

    async def _result(self, work: Awaitable[Any]) -> Result:
        try:
            value = await work
        except Exception as error:
            return _failure(error)
        now = Counter(
            forwarded_tokens=sum(engine.forwarded_tokens for engine in self._engines()),
            reused_tokens=sum(engine.reused_tokens for engine in self._engines()),
            backbone_seconds=self._queue.busy_seconds,  # type: ignore[call-overload]
        )
        counts, self._reported = dict(now - self._reported), now
        return Result(value, counts=counts)


def _is_on_vllm(saved: SavedHead) -> bool:
    return saved.backbone is not None and saved.backbone.engine == "vllm"


def _on_vllm(saved: SavedHead, engine: Any) -> tuple[Scorer, "VllmHost"]:
    from raypruner.generation.vllm_host import VllmHost
    from raypruner.generation.vllm_scorer import VllmScorer

    scorer = VllmScorer(saved, engine)
    return scorer, VllmHost(saved, scorer)


def _on_temporary_thread(work: Callable[..., Any], *arguments: Any) -> Any:
    """A thread that has used torch keeps a team of OpenMP threads. Beside a second team, passes are 30% slower."""
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(work, *arguments).result()


def _failure(error: Exception) -> Result:
    if isinstance(error, TimeoutError):
        return Result(reason="deadline", error="not scored in time")
    logger.error("a worker failed with %s", type(error).__name__)
    return Result(reason="error", error=summary(error))
