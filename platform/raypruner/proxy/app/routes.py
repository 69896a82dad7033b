"""A gateway's routes. Whatever is not listed here belongs to the model's API."""

import asyncio
import contextlib
import re
import time
from collections.abc import Coroutine
from typing import Any

from fastapi import FastAPI, HTTPException, Request, Response
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4
from pydantic import ValidationError
from starlette.exceptions import HTTPException as AnyHTTPException
from starlette.requests import ClientDisconnect

from raypruner.apis.conversation import run_key
from raypruner.logs.step import Step
from raypruner.proxy.app.admission import AdmissionMiddleware
from raypruner.proxy.bodies import decode, error_response, json_response, parse_json, read_body, read_limited
from raypruner.proxy.chat import OUTCOMES_HEADER
from raypruner.proxy.forwarding import is_chat
from raypruner.proxy.gateway import Gateway
from raypruner.proxy.ledger import numbered_lines, store_reason
from raypruner.proxy.savings_log import full_summary, read_runs
from raypruner.proxy.settings import AUTO
from raypruner.proxy.store import StoreError
from raypruner.proxy.totals import prometheus_text
from raypruner.proxy.upstream import relay
from raypruner.proxy.upstream.addresses import LAUNCH_KEY, without_run_prefix
from raypruner.proxy.workers.worker import Result
from raypruner.pruning.protocol import PruneRequest, describe
from raypruner.pruning.pruner import Pruned
from raypruner.support.digest import digest
from raypruner.support.errors import UserError, first_problem
from raypruner.text.lines import split_lines

_METHODS = ["GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS"]
_LISTED_OUTPUTS = 50


def build_api(gateway: Gateway) -> FastAPI:
    api = FastAPI(title="raypruner", openapi_url=None, lifespan=gateway.running)
    api.add_middleware(AdmissionMiddleware, gateway=gateway)
    access, max_mb = gateway.access, gateway.settings.max_body_mb

    @api.exception_handler(AnyHTTPException)
    async def refuse(_: Request, error: HTTPException) -> Response:
        return error_response(error.status_code, error.detail)

    @api.exception_handler(StoreError)
    async def store_failed(_: Request, error: StoreError) -> Response:
        return error_response(503, f"the store failed: {error}")

    @api.exception_handler(ClientDisconnect)
    async def caller_left(_: Request, error: ClientDisconnect) -> Response:
        return error_response(499, "the caller has left")

    @api.get("/health")
    async def health() -> Response:
        found = await gateway.health()
        return json_response(found, 200 if found["status"] == "ok" else 503)

    @api.post("/prune")
    async def prune(http: Request) -> Response:
        return await _while_connected(http, _prune(gateway, http, await read_body(http, max_mb)))

    @api.get("/metrics")
    def metrics() -> Response:
        gauges: dict[str, tuple[str, float]] = {
            "queue": ("Outputs that wait for the backbone.", gateway.workers.waiting)
        }
        with contextlib.suppress(StoreError):
            gauges["store_bytes"] = "The size of the store. Absent while it fails.", gateway.store.size()
        return Response(prometheus_text(gateway.read_totals(), gauges), media_type=CONTENT_TYPE_PLAIN_0_0_4)

    @api.get("/raypruner/savings")
    def savings(runs: bool = False) -> Response:
        totals = gateway.read_totals()  # first, since it saves what is waiting
        return json_response(full_summary(totals, read_runs(gateway.store) if runs else ()))

    @api.get("/raypruner/outputs")
    def outputs(http: Request) -> Response:
        found = gateway.ledger.originals(access.caller(http), None, _LISTED_OUTPUTS)
        return json_response([{"lines": len(split_lines(one["text"])), **_names_of(one)} for one in found])

    @api.get("/raypruner/outputs/{wanted:path}")
    def output(http: Request, wanted: str, lines: str | None = None) -> Response:
        found = gateway.ledger.originals(access.caller(http), wanted, _LISTED_OUTPUTS)
        if not found:
            raise HTTPException(404, "no such output was pruned for this credential, or it has expired")
        if len({one["text"] for one in found}) > 1:
            raise HTTPException(409, f"several outputs have this call id; name one: {' '.join(o['id'] for o in found)}")
        return json_response({**_names_of(found[0]), "text": _lines_of(found[0], lines)})

    @api.get("/raypruner/head")
    def head() -> Response:
        return json_response(gateway.heads.current.describe())

    @api.put("/raypruner/head")
    async def swap_head(http: Request) -> Response:
        access.check_admin(http)
        request = parse_json(await read_body(http, 1))
        if not (isinstance(request, dict) and isinstance(reference := request.get("head"), str) and reference):
            raise HTTPException(422, "head: expected a folder, s3://, models:/ or hub id")
        try:
            named, pruner = await asyncio.to_thread(gateway.heads.load, reference)
        except UserError as error:
            raise HTTPException(422, str(error).removeprefix("--head: ")) from None
        if (loaded := await gateway.workers.load(named)).reason:
            raise HTTPException(422, loaded.error)
        await asyncio.to_thread(gateway.heads.swap, named, pruner)
        return json_response(named.describe())

    @api.api_route("/{path:path}", methods=_METHODS)
    async def model(http: Request, path: str) -> Response:
        if gateway.settings.upstream == AUTO and (tagged := without_run_prefix(http)):
            http = tagged
        elif path in ("health", "prune", "metrics") or path.startswith("raypruner/"):
            raise HTTPException(404 if "/" in path else 405, f"there is no {http.method} for this path")
        return await _ask_the_model(gateway, http)

    return api


async def _ask_the_model(gateway: Gateway, http: Request) -> Response:
    """A proxy reads only chat requests within the limit. Every other body streams through."""
    max_mb, launch = gateway.settings.max_body_mb, http.scope.get(LAUNCH_KEY)
    if gateway.settings.upstream and not is_chat(http.method, http.scope["path"]):
        if http.method == "POST":
            gateway.chat.savings.count(None, "unknown_route", launch)
        has_body = "content-length" in http.headers or "transfer-encoding" in http.headers
        return relay(await gateway.upstream.send(http, http.stream() if has_body else b""), {})
    body = await (read_limited if gateway.settings.upstream else read_body)(http, max_mb)
    if not isinstance(body, bytes):
        gateway.totals.add({"passed_requests/too_large": 1})
        gateway.chat.savings.count(None, "too_large", launch)
        return relay(await gateway.upstream.send(http, body), {OUTCOMES_HEADER: "too_large"})
    return await _while_connected(http, gateway.model.answer(http, body, gateway.access.caller(http)))


async def _while_connected(http: Request, work: Coroutine[Any, Any, Response]) -> Response:
    """Stop the work, and with it the model, if the caller leaves. The body must have been read."""
    answer, leaving = asyncio.create_task(work), asyncio.ensure_future(http.receive())
    try:
        await asyncio.wait([answer, leaving], return_when=asyncio.FIRST_COMPLETED)
        if not answer.done():
            raise ClientDisconnect
        return answer.result()
    finally:
        answer.cancel()
        leaving.cancel()


async def _prune(gateway: Gateway, http: Request, body: bytes) -> Response:
    started, caller = time.monotonic(), gateway.access.caller(http)
    encoding = http.headers.get("content-encoding")
    request, step, reason = await asyncio.to_thread(_read_prune_request, gateway, body, encoding)
    if reason:
        result = Result(reason=reason)
    else:
        run, head = run_key(step.history), gateway.heads.current
        result = await gateway.workers.prune(run, head, request.baseline(), step, request.target())
    return await asyncio.to_thread(_answer_prune, gateway, step, result, caller, started)


def _read_prune_request(gateway: Gateway, body: bytes, encoding: str | None) -> tuple[PruneRequest, Step, str | None]:
    pruner, enabled = gateway.heads.pruner(), gateway.settings.backends
    body = decode(body, encoding, gateway.settings.max_body_mb)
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


def _answer_prune(gateway: Gateway, step: Step, result: Result, caller: str, started: float) -> Response:
    pruned = Pruned.whole(step.output, result.reason) if result.reason else result.value
    error, output_id = result.error, None
    if pruned.text != step.output:
        try:
            gateway.ledger.keep_originals(caller, {(output_id := digest(step.output)): step})
        except StoreError as failure:  # nothing is left out that could not be fetched again
            pruned, error, output_id = Pruned.whole(step.output, store_reason(failure)), str(failure), None
    seconds, count = time.monotonic() - started, gateway.heads.pruner().scorer.count_tokens
    answer = describe(count, step.output, pruned, seconds, error)
    outcome = pruned.skipped or ("pruned" if output_id else "kept")
    tokens = {"output_tokens/sent": answer["original_tokens"], "output_tokens/returned": answer["pruned_tokens"]}
    gateway.totals.add({f"outputs/prune/{outcome}": 1, **tokens})
    gateway.totals.add_delay("prune", seconds)
    if outcome == "overloaded":
        return json_response({**answer, "output_id": None, "detail": error}, 503)
    return json_response({**answer, "output_id": output_id})


def _names_of(original: dict[str, Any]) -> dict[str, Any]:
    return {name: original[name] for name in ("id", "call_id", "call")}


def _lines_of(original: dict[str, Any], wanted: str | None) -> str:
    """A range is in the numbers that the markers give, which for a view of a file are the file's own."""
    if wanted is None:
        return original["text"]
    lines, given = numbered_lines(original), re.fullmatch(r"([0-9]{1,9})(?:-([0-9]{1,9}))?", wanted)
    first, last = (int(given[1]), int(given[2] or given[1])) if given else (1, 0)
    lowest, highest = min(number for number, _ in lines), max(number for number, _ in lines)
    if not lowest <= first <= last <= highest:
        raise HTTPException(422, f"lines: expected a range within {lowest}-{highest}")
    return "".join(line for number, line in lines if first <= number <= last)
