"""`raypruner prune` on input that is huge, or is no text."""

import gzip
import io
import json
import random
import sys
import time

import pytest

import length_head
from examples import listing, record, write_jsonl
from raypruner.baselines import BaselineSettings
from raypruner.heads.config import KINDS
from raypruner.pruning.protocol import PruneRequest, describe
from raypruner.pruning.pruner import Pruned
from raypruner.support.settings import load_settings
from raypruner.tracking.prune_settings import PruneSettings
from services import call

TEXT = listing(200)
HUGE = {
    "150,000 lines": "ok\n" * 150_000,
    "400,000 lines": "line 12\n" * 400_000,
    "one line": "word " * 420_000,
    "blank lines": "\n" * 40_000,
    "wide characters": "错误 👍\n" * 400_000,
}


@pytest.fixture
def head(tmp_path, monkeypatch):
    monkeypatch.setitem(KINDS, "length", length_head.KIND)
    return length_head.save(tmp_path / "head")


@pytest.fixture
def prune(head, monkeypatch, capsysbinary):
    def run(data, *arguments):
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(data)))
        return call("prune", "--goal", "Fix it.", "--head", head, *arguments), *capsysbinary.readouterr()

    return run


@pytest.mark.parametrize("arguments", [(), ("--command", "./our-own-tool --all")])
@pytest.mark.parametrize("start", [b"", b"\xef\xbb\xbf", b"a stray \0 byte, and caf\xe9 in Latin-1\n"])
def test_text_is_pruned_whatever_made_it(prune, start, arguments):
    status, out, _ = prune(start + TEXT.encode(), *arguments)
    assert status == 0 and b"(filtered " in out


@pytest.mark.parametrize(
    ("data", "name"),
    [
        (TEXT.encode("utf-16"), "UTF-16;"),
        ("ok".encode("utf-16"), "UTF-16;"),
        (TEXT.encode("utf-16-le"), "UTF-16LE;"),
        (("错误：找不到文件\r\n" * 99).encode("utf-16-be"), "UTF-16BE;"),
        (TEXT.encode("utf-32"), "UTF-32;"),
        (gzip.compress(TEXT.encode(), mtime=0), "binary;"),
        (random.Random(0).randbytes(99_999), "binary;"),
        (TEXT.encode() * 2 + bytes(4096), "binary;"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_is_no_text_is_refused_by_name(prune, data, name):
    status, out, err = prune(data)
    assert (status, out) == (1, b"")
    assert err.decode().startswith(f"error: standard input is {name}")


@pytest.mark.parametrize("name", HUGE)
def test_an_output_past_the_limits_passes_at_once(prune, head, name, tmp_path, capsysbinary):
    started, output = time.process_time(), HUGE[name]
    status, out, err = prune(output.encode())
    assert (status, out == output.encode()) == (0, True) and b"left whole: too_large" in err
    assert call("prune", "--steps", write_jsonl(tmp_path / "steps.jsonl", [record(output)]), "--head", head) == 0
    answer = json.loads(capsysbinary.readouterr().out)
    assert (answer["skipped"], answer["pruned_code"] == output) == ("too_large", True)
    assert answer["original_lines"] == answer["kept_line_count"] == len(output.splitlines())
    assert time.process_time() - started < 3


def test_a_tokenizer_gets_only_the_start_of_a_huge_output():
    seen, output = [], HUGE["one line"]
    answer = describe(lambda text: seen.append(len(text)) or len(text.split()), output, Pruned.whole(output, "x"), 0)
    assert answer["original_tokens"] == 420_000 and sum(seen) <= 200_000


@pytest.mark.parametrize(("enabled", "asked"), [("rag", "rerank"), ("rerank", "rag"), ("rerank", "rerank")])
def test_rerank_is_another_name_for_rag(enabled, asked):
    assert (
        PruneRequest.model_validate(record(pruner_backend=asked), context={"backends": [enabled]}).baseline() == "rag"
    )
    settings = load_settings(PruneSettings, None, [f"baseline.{enabled}.top=7", f"baseline.{asked}.window=50"])
    assert settings.baseline == BaselineSettings(rag={"top": 7, "window": 50})
