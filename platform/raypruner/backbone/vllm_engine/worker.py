"""The `worker_cls` that vLLM runs on each device: its stock worker, which also keeps hidden states and runs heads."""

import os
import pickle
import threading
from typing import Any

import psutil
import safetensors.torch
import torch
from cachetools import LRUCache
from torch import Tensor
from vllm.platforms import current_platform

from raypruner.backbone.vllm_engine import OWNER_VARIABLE
from raypruner.backbone.vllm_engine.captures import WANTED, Captures

if current_platform.is_cpu():
    from vllm.v1.worker.cpu_worker import CPUWorker as StockWorker
else:
    from vllm.v1.worker.gpu_worker import Worker as StockWorker

_HEADS_KEPT = 8


class StateWorker(StockWorker):  # type: ignore[misc]
    """Under tensor parallelism every rank has all hidden states, so only the first keeps any."""

    def load_model(self, **options: Any) -> None:
        if owner := os.environ.get(OWNER_VARIABLE):
            threading.Thread(target=_end_with, args=(psutil.Process(int(owner)),), daemon=True).start()
        super().load_model(**options)
        self._captures, self._heads = Captures(), LRUCache[str, Any](_HEADS_KEPT)
        self._inner_states: Tensor | None = None
        if layer := self.vllm_config.additional_config["raypruner_layer"]:
            # One row more than any pass has, or the compiler might take the slice that is written for the whole.
            shape = self.scheduler_config.max_num_batched_tokens + 1, self.model_config.get_hidden_size()
            self._inner_states = torch.full(shape, torch.nan, dtype=self.model_config.dtype, device=self.device)
            norm = self.get_model().model.layers[layer].input_layernorm
            norm.register_buffer("inner_states", self._inner_states, persistent=False)
            norm.register_forward_pre_hook(_copy_inner_states)

    @torch.inference_mode()
    def execute_model(self, scheduled: Any) -> Any:
        output = super().execute_model(scheduled)
        for request in scheduled.finished_req_ids:
            self._captures.end(request)
        for new in scheduled.scheduled_new_reqs if self.rank == 0 else ():
            self._captures.begin(new.req_id, (new.sampling_params.extra_args or {}).get(WANTED, ()))
        if not self._captures.open.keys().isdisjoint(scheduled.num_scheduled_tokens):
            self._capture(scheduled)
        return output

    def _capture(self, scheduled: Any) -> None:
        runner, running = self.model_runner, scheduled.scheduled_cached_reqs
        states = runner.execute_model_state.hidden_states if self._inner_states is None else self._inner_states
        positions = dict(zip(running.req_ids, running.num_computed_tokens, strict=True))
        positions |= {new.req_id: new.num_computed_tokens for new in scheduled.scheduled_new_reqs}
        row = 0
        for request in runner.input_batch.req_ids:  # the runner has an order of its own
            count = scheduled.num_scheduled_tokens[request]
            if request in self._captures.open:
                self._captures.add(request, positions[request], states[row : row + count])
            row += count

    def weight_bytes(self) -> int:
        return sum(weight.nbytes for weight in self.get_model().parameters())

    def add_head(self, name: str, pickled: bytes) -> None:
        if self.rank == 0:
            self._heads[name] = pickle.loads(pickled).to(self.device)

    @torch.inference_mode()
    def take_states(self, keys: list[str], reduction: tuple[str, list[int], int] | None) -> bytes | str | None:
        """Return the states or a head's reading of them, None if they are missing, or the name of an error.

        An error that was raised would leave the other ranks' answers unread in vLLM's queues.
        """
        try:
            if (value := self._captures.take(keys)) is None:
                return None
            if reduction:
                head, token_lines, line_count = reduction
                states, value = value, self._heads[head].read(value, torch.tensor(token_lines), line_count)
                if not (states.isfinite().all() and value.isfinite().all()):
                    raise FloatingPointError
            return safetensors.torch.save({"value": value.cpu().contiguous()})
        except Exception as error:
            return type(error).__name__


def _end_with(owner: psutil.Process) -> None:
    """Left to itself, vLLM would keep the device after its owner was killed. It stops when a worker ends."""
    owner.wait()
    os._exit(1)


def _copy_inner_states(norm: Any, inputs: tuple[Tensor, ...]) -> None:
    """A layer's first norm gets the previous layer's output, whole or as two terms that it adds up itself.

    The copy goes to a fixed place, so that it also happens in a compiled model and in a replayed CUDA graph.
    """
    states = inputs[0] if len(inputs) == 1 else inputs[0] + inputs[1]
    norm.inner_states[: states.shape[0]].copy_(states)
