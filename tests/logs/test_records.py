"""Reading labelled steps, and splitting them."""

import gzip
import json
import re

import numpy as np
import pyarrow
import pyarrow.parquet
import pytest
from hypothesis import given
from hypothesis import strategies as st

from examples import corpus, record, write_jsonl
from raypruner.features.shards import read_shard
from raypruner.logs.files import read_records
from raypruner.logs.records import LabelledRecord
from raypruner.logs.step import Call
from raypruner.support.errors import UserError
from raypruner.training.corpus import BUNDLED_SAMPLE, Labelled, hold_out, read_corpus
from raypruner.training.settings import SplitSettings


def fingerprint(path):
    return read_corpus(str(path), None, SplitSettings()).fingerprint


def test_every_way_of_saving_a_corpus_reads_the_same(tmp_path):
    records = corpus()
    records[0]["tool_call"] = {"name": "view", "arguments": {"path": "a.py"}}
    clean = write_jsonl(tmp_path / "clean.jsonl", records)
    (tmp_path / "windows.jsonl").write_bytes(b"\xef\xbb\xbf" + clean.read_bytes().replace(b"\n", b"\r\n\r\n"))
    (tmp_path / "packed.jsonl.gz").write_bytes(gzip.compress(clean.read_bytes()))
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(records), tmp_path / "nested.parquet")
    as_text = [{**r, "history": json.dumps(r["history"]), "tool_call": json.dumps(r["tool_call"])} for r in records]
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(as_text), tmp_path / "text.parquet")
    (tmp_path / "parts").mkdir()
    write_jsonl(tmp_path / "parts" / "1.jsonl", records[:7])
    write_jsonl(tmp_path / "parts" / "2.jsonl", records[7:])
    for item in records:
        item["history"][1]["content"] = [{"type": "text", "text": item["history"][1]["content"]}, {"type": "image"}]
        item["tool_call"] = {"function": {**item["tool_call"], "arguments": json.dumps(item["tool_call"]["arguments"])}}
        item.update(repo=None, kept_frags=[float(number) for number in item["kept_frags"]])
    write_jsonl(tmp_path / "openai.jsonl", records)
    assert {fingerprint(path) for path in tmp_path.iterdir()} == {fingerprint(clean)}
    records[3]["kept_frags"] = [1]
    assert fingerprint(write_jsonl(tmp_path / "relabelled.jsonl", records)) != fingerprint(clean)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ('{"tool_call": {"name": "ba', "not one JSON object per line"),
        ("[1, 2]", "expected one JSON object"),
        ("[" * 100_000, "not one JSON object per line"),
        (json.dumps({"tool_call": {}, "kept_frags": []}), "tool_response: Field required"),
        (json.dumps(record()), "kept_frags: Field required"),
        (json.dumps(record("a\nb\n", kept_frags=[3])), "kept_frags: line 3 is outside 1-2"),
        (json.dumps(record("a\nb\n", kept_frags=[0])), "kept_frags: line 0 is outside 1-2"),
        (json.dumps(record("a\nb\n", kept_frags=[True])), "kept_frags.0: "),
        (json.dumps(record("a\nb\n", kept_frags=[1], total_lines=5)), "total_lines: is 5"),
        (json.dumps(record(kept_frags=[], history=[{"role": "robot"}])), "history.2.role: "),
        (json.dumps(record(kept_frags=[], command=json.loads("[" * 99 + "]" * 99))), "nested more than 64"),
        (json.dumps(record(kept_frags=[], format_version=2)), "needs a newer raypruner"),
    ],
    ids=lambda value: value[:30],
)
def test_a_bad_record_is_named_by_file_and_line(tmp_path, line, message):
    path = tmp_path / "steps.jsonl"
    path.write_text(json.dumps(corpus()[0]) + "\n\n" + line + "\n")
    with pytest.raises(UserError, match=rf"^{re.escape(str(path))}:3: .*{message}[^\n]*$"):
        fingerprint(path)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("empty.jsonl", b"", "is empty"),
        ("cut.jsonl.gz", gzip.compress(json.dumps(corpus()[0]).encode())[:-30], "cannot be read"),
        ("wrong.parquet", b"not parquet", "cannot be read"),
        ("wide.jsonl", json.dumps(corpus()[0]).encode("utf-16"), "not UTF-8"),
        ("missing.jsonl", None, "no such file"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_is_named(tmp_path, name, content, message):
    if content is not None:
        (tmp_path / name).write_bytes(content)
    with pytest.raises(UserError, match=f"{name}.*{message}"):
        fingerprint(tmp_path / name)


def test_the_authors_line_numbers_are_converted():
    output = "one\n10%\r99%\ntwo\x0cthree\nfour\n"
    assert LabelledRecord(**record(output, kept_frags=[3, 6], total_lines=6)).kept_frags == [2, 4]
    assert LabelledRecord(**record(output, kept_frags=[3], total_lines=4)).kept_frags == [3]


def test_arguments_that_are_not_json_are_kept_as_text():
    assert Call.from_dict({"function": {"name": "bash", "arguments": '{"cmd": "ls'}}).argument_text() == '{"cmd": "ls'


def test_shards_hold_whole_runs_without_run_ids_and_lose_no_step(tmp_path):
    records = corpus()
    shuffled = [records[index] for index in np.random.default_rng(0).permutation(len(records))]
    read = read_corpus(str(write_jsonl(tmp_path / "steps.jsonl", shuffled)), None, SplitSettings())
    shards = [read_shard(path) for path in read.shards.write(tmp_path / "shards", shard_steps=2)]
    assert [[len(step.history) for step in shard.values()] for shard in shards] == [[2, 4, 6]] * 6
    assert all(len({step.history[1] for step in shard.values()}) == 1 for shard in shards)
    outputs = {index: step.output for shard in shards for index, step in shard.items()}
    assert outputs == {index: item["tool_response"] for index, item in enumerate(shuffled)}


@given(st.lists(st.integers(0, 30), min_size=2), st.sampled_from(["auto", "repo", "task"]), st.floats(0.01, 0.99))
def test_no_task_or_repository_lands_on_both_sides(tasks, by, fraction):
    steps = [Labelled(f"task{task}", f"repo{task // 3}", np.ones(1, bool)) for task in [*tasks, 0, 30]]
    held_out = hold_out(steps, SplitSettings(by=by, fraction=fraction))
    name = "repo" if by == "repo" else "task"
    train, val = ({getattr(s, name) for s, out in zip(steps, held_out, strict=True) if out == side} for side in (0, 1))
    assert train and val and not train & val


def test_one_task_cannot_be_split():
    with pytest.raises(UserError, match="one task"):
        hold_out([Labelled("task", None, np.ones(1, bool))] * 9, SplitSettings())


def test_the_bundled_sample_is_valid():
    records = [item for _, item in read_records(BUNDLED_SAMPLE, LabelledRecord)]
    assert {item.step().call.argument_text().split()[0] for item in records} == {"cat", "grep", "pytest", "git"}
