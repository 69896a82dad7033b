"""`make demo`: train on the bundled sample, and prune one output through the live endpoint."""

import json
import subprocess
import sys
from pathlib import Path

import psutil

from raypruner.client import Client
from raypruner.logs.step import Step
from raypruner.support.console import say
from raypruner.support.errors import UserError
from raypruner.support.processes import free_port, stop_tree, wait_until_healthy
from raypruner.training.corpus import BUNDLED_SAMPLE

_COMMAND = [sys.executable, "-m", "raypruner"]


def run_demo() -> None:
    say("== 1/3 Training a toy head on the bundled sample, to show the job")
    if subprocess.run([*_COMMAND, "train", "mlflow.run_name=demo", "mlflow.model_name=demo"]).returncode:
        raise UserError("training failed")

    say("== 2/3 Starting the endpoint, with the head that ships")
    records = map(json.loads, Path(BUNDLED_SAMPLE).read_bytes().splitlines())
    example = max(records, key=lambda record: len(record["tool_response"]))
    step, url = Step.from_dict(example), f"http://127.0.0.1:{(port := free_port())}"
    server = psutil.Popen([*_COMMAND, "serve", "--ray", "--port", str(port)])
    try:
        wait_until_healthy(server, url)
        say("== 3/3 Pruning the sample's longest output, which that head has not seen")
        with Client(url) as client:
            answer = client.prune(step.output, example["tool_call"], example["history"], thought=step.thought)
    finally:
        stop_tree(server)
    if answer.skipped:
        raise UserError(f"the endpoint did not prune: {answer.error or answer.skipped}")

    sizes = answer.details
    print(f"\nTask: {step.history[0].content}\n$ {step.call.argument_text()}")
    print(f"\n--- before: {sizes['original_lines']} lines, {sizes['original_tokens']} tokens\n{step.output}")
    print(f"\n--- after: {sizes['kept_line_count']} lines, {sizes['pruned_tokens']} tokens\n{answer.text}")
    print("\nPut it in front of an agent with: raypruner serve --upstream URL")
    print(f"Nothing is left running. To see the training in MLflow: {Path(sys.executable).with_name('raypruner')} ui")
