"""LLM labels through the real SDKs, against a scripted endpoint."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

import log_examples as logs
from endpoint import answering
from raypruner.commands.label_logs import label_logs
from raypruner.labelling.settings import LabelSettings
from raypruner.support.credentials import hide_credentials
from raypruner.support.errors import UserError
from raypruner.support.llm import Llm, LlmSettings

GOOD = json.dumps({"reasoning": "<b>quoted</b>", "keep": [{"first": 2, "last": 3}], "confidence": "confident"})


@pytest.fixture
def endpoint(tmp_path, monkeypatch):
    monkeypatch.setenv("RAYPRUNER_HOME", str(tmp_path / "home"))
    with answering(lambda prompt: GOOD) as server:
        yield server


@pytest.fixture
def label(endpoint, tmp_path):
    folder, out = logs.write_logs(tmp_path / "logs", runs=3), tmp_path / "labels.jsonl"

    def run(api="openai", dry_run=False, **more):
        url = f"http://127.0.0.1:{endpoint.server_port}{'/v1' * (api == 'openai')}"
        settings = LabelSettings(llm=LlmSettings(url=url, model="m", api=api, concurrency=3, **more))
        label_logs([str(folder)], settings, str(out), str(tmp_path / "page.html"), dry_run)
        return out.exists() and list(map(json.loads, out.read_text().splitlines()))

    return run


@pytest.mark.parametrize("api", ["openai", "anthropic"])
def test_labels_are_asked_for_once(endpoint, label, api, capsys, tmp_path, monkeypatch):
    for name in ("OPENAI_API_KEY", "ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN"):
        monkeypatch.setenv(name, "meant-for-the-provider")
    assert not label(api, dry_run=True) and not endpoint.seen
    assert "estimate: 12 requests" in capsys.readouterr().err
    records = label(api)
    assert [(r["kept_frags"], r["labeller"]["model"]) for r in records] == [([2, 3], "m")] * 12
    assert "used 12 requests, 120 input and 12 output tokens" in capsys.readouterr().err
    assert 1 < endpoint.most_open <= 3
    assert label(api) == records and len(endpoint.seen) == 12
    assert "estimate: 0 requests" in capsys.readouterr().err
    headers, body = next(
        pair
        for pair in endpoint.seen
        if "Fix bug 0" in (text := str(pair[1])) and "[calls bash]\\ncommand: cat file0.py\\n</call>" in text
    )
    assert "meant-for-the-provider" not in str(headers)
    assert (body.get("response_format") or body["output_config"]["format"])["type"] == "json_schema"
    context, next_turn = body["messages"][-1]["content"].split("<next_turn>")
    assert "\n3|gamma = compute(value, 2)\n" in context and "cat file1.py" in next_turn
    assert "&lt;b&gt;quoted" in (tmp_path / "page.html").read_text()


@pytest.mark.parametrize(
    "bad", ["Sure!", "{}", None, 400, GOOD.replace("3}", "999}"), GOOD.replace('{"first": 2, "last": 3}', "")]
)
def test_a_bad_answer_is_retried_then_reported_and_never_stored(endpoint, label, bad, capsys):
    endpoint.script = lambda prompt: bad if "Fix bug 1" in prompt else f"```json\n{GOOD}\n```"
    assert len(label()) == 8 and len(endpoint.seen) == 8 + 4 * (1 if bad == 400 else 3)
    said = capsys.readouterr().err
    assert said.count("run1.json") == 4 and "4 of 12 steps got no labels" in said
    endpoint.seen.clear()
    endpoint.script = lambda prompt: GOOD
    assert len(label()) == 12 and len(endpoint.seen) == 4


def test_passing_faults_are_retried(endpoint, label):
    faults = [429, 500, "nonsense"]
    endpoint.script = lambda prompt: faults.pop() if faults else GOOD
    assert len(label()) == 12 and len(endpoint.seen) == 15


def test_a_refused_key_stops_the_job_and_what_was_paid_for_stays(endpoint, label, monkeypatch, tmp_path):
    with pytest.raises(UserError, match="MY_VARIABLE is not set"):
        label(key_variable="MY_VARIABLE")
    monkeypatch.setenv("MY_VARIABLE", "hunter2")
    endpoint.script = lambda prompt: GOOD if len(endpoint.seen) <= 5 else 401
    with pytest.raises(UserError, match=r"llm\.url: .*401") as error:
        label(key_variable="MY_VARIABLE")
    assert endpoint.seen[0][0]["Authorization"] == "Bearer hunter2" and "hunter2" not in str(error.value)
    assert not (tmp_path / "labels.jsonl").exists()
    endpoint.seen.clear()
    endpoint.script = lambda prompt: GOOD
    assert len(label()) == 12 and len(endpoint.seen) == 7


def test_an_endpoint_that_never_answers_well_stops_the_job(endpoint, label):
    endpoint.script = lambda prompt: "no"
    with pytest.raises(UserError, match="first 10 steps got no usable answer"):
        label()


def test_there_is_no_default_endpoint():
    with pytest.raises(UserError, match="there is no default"):
        Llm(LlmSettings(model="m"))


SECRET = "Zx81kQ0pLm42vB7nTr5yWc93"
LEAKS = [
    f"sk-ant-{SECRET}", f"ghp_{SECRET}", f"hf_{SECRET}", f"AWS_SECRET_ACCESS_KEY={SECRET}", f"password: {SECRET}",
    f'{{"apiKey": "{SECRET}"}}', f'\\"client_secret\\": \\"{SECRET}\\"', f"postgres://me:{SECRET}@db/app",
    f"Authorization: Bearer {SECRET}", f"Authorization: Basic {SECRET}=", f"curl -u me:{SECRET} x", f"--token {SECRET}",
    f"/hook?token={SECRET}&a=1", f"Cookie: id={SECRET}", f"eyJ{SECRET}.{SECRET}.{SECRET}", f"STRIPE_KEY={SECRET}",
    f"     1\t-----BEGIN RSA PRIVATE KEY-----\n     2\t{SECRET}\n     3\t-----END RSA PRIVATE KEY-----",
    f"<password>{SECRET}</password>", f"machine x login me password {SECRET}", f'"auth": "{SECRET}"',
    f'API_KEY: str = "{SECRET}"', f"mysql -u root -p{SECRET}", f"SECRET_KEY_BASE={SECRET}", f"DB_PASSWORD=a(b&{SECRET}",
]  # fmt: skip


@pytest.mark.parametrize("text", LEAKS)
def test_credentials_are_hidden(text):
    assert SECRET not in hide_credentials(text)


def test_code_and_prose_are_not():
    text = "token = next_token(stream)\ndef f(token: str, password=None):\n    max_tokens=4096\nthe bearer of news\n"
    text += "sort_key = lambda x: x\nPRIMARY_KEY = 'id'\nthe password is wrong\nmkdir -p src/app\n"
    assert hide_credentials(text) == text


@given(
    st.lists(
        st.sampled_from([*LEAKS, "\n", "\r\n", '"', "password=", "-----BEGIN PRIVATE KEY-----"]) | st.text(max_size=5)
    )
)
def test_hiding_moves_no_line(parts):
    text = "".join(parts)
    assert hide_credentials(text).count("\n") == text.count("\n")


def test_no_credential_leaves_from_any_part_of_a_step(endpoint, label, tmp_path, monkeypatch):
    monkeypatch.setenv("HOUSE_TOKEN", "plain words in a row")
    leaks = "\n".join([*LEAKS, "plain words in a row"])
    messages = logs.openai_chat([(leaks, [(leaks, leaks + "\nend" * number)]) for number in range(3)], leaks)
    messages[2]["tool_calls"][0]["function"]["arguments"] = json.dumps({"password": SECRET})
    (tmp_path / "logs/secrets.json").write_text(json.dumps(messages))
    assert sum(SECRET in record["tool_response"] for record in label()) == 3
    sent = json.dumps([body for _, body in endpoint.seen])
    assert SECRET[:8] not in sent and SECRET[-8:] not in sent and "plain words" not in sent
