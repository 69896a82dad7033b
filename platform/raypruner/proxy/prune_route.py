"""`POST /prune`."""

import asyncio
import time

from fastapi import HTTPException, Response
from pydantic import ValidationError

from raypruner.apis.conversation import run_key
from raypruner.logs.step import Step
from raypruner.proxy.bodies import json_response, parse_json
from raypruner.proxy.gateway import Gateway
from raypruner.proxy.ledger import store_reason
from raypruner.proxy.savings import count_tokens
from raypruner.proxy.store import StoreError
from raypruner.proxy.worker import Result
from raypruner.pruning.protocol import PruneRequest, describe
from raypruner.pruning.pruner import Pruned
from raypruner.support.digest import digest
from raypruner.support.errors import UserError, first_problem


async def answer_prune(gateway: Gateway, body: bytes, caller: str) -> Response:
    started = time.monotonic()
    request, step, reason = await asyncio.to_thread(_read_request, gateway, body)
    if reason:
        result = Result(reason=reason)
    else:
        run, head = run_key(step.history), gateway.heads.current
        result = await gateway.workers.prune(run, head, request.baseline(), step, request.target())
    return await asyncio.to_thread(_answer, gateway, step, result, caller, started)


def _read_request(gateway: Gateway, body: bytes) -> tuple[PruneRequest, Step, str | None]:
    pruner, enabled = gateway.heads.pruner(), gateway.settings.backends
    try:
        request = PruneRequest.model_validate(parse_json(body), context={"backends": enabled})
        if request.recall is not None:
            if request.baseline():
                raise UserError("recall: a baseline has no measured recalls; give a threshold or a budget")
            pruner.scorer.threshold_for(request.recall)
    except ValidationError as error:
        raise HTTPException(422, first_problem(error)) from None
    except UserError as error:
        raise HTTPException(422, str(error)) from None
    step = request.step(with_reply=True)
    return request, step, pruner.reason_to_skip(step, request.target())


def _answer(gateway: Gateway, step: Step, result: Result, caller: str, started: float) -> Response:
    pruned = Pruned.whole(step.output, result.reason) if result.reason else result.value
    error, output_id = result.error, None
    if pruned.text != step.output:
        try:
            gateway.ledger.keep_originals(caller, {(output_id := digest(step.output)): step})
        except StoreError as failure:  # nothing is left out that could not be fetched again
            pruned, error, output_id = Pruned.whole(step.output, store_reason(failure)), str(failure), None
    seconds, count = time.monotonic() - started, gateway.heads.pruner().scorer.count_tokens
    answer = describe(lambda text: count_tokens(count, text), step.output, pruned, seconds, error)
    outcome = pruned.skipped or ("pruned" if output_id else "kept")
    tokens = {"output_tokens/sent": answer["original_tokens"], "output_tokens/returned": answer["pruned_tokens"]}
    gateway.totals.add({f"outputs/prune/{outcome}": 1, **tokens})
    gateway.totals.add_delay("prune", seconds)
    if outcome == "overloaded":
        return json_response({**answer, "output_id": None, "detail": error}, 503)
    return json_response({**answer, "output_id": output_id})
