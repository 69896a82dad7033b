"""The plain install: what it needs, what it imports, and what it says when an extra is missing."""

import json
import re
import sys
import tomllib
from importlib.metadata import distribution, packages_distributions

import httpx
import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

import log_examples as logs
from examples import listing, record, write_jsonl
from raypruner.support.extras import EXTRAS
from raypruner.support.processes import free_port, wait_until_healthy
from services import REPOSITORY, run, started

PROJECT = tomllib.loads((REPOSITORY / "pyproject.toml").read_text())["project"]
# Runs the command as if no extra were installed: importing a module that is None in sys.modules fails.
PLAIN = f"""
import sys
sys.modules.update(dict.fromkeys({sorted({module for modules in EXTRAS.values() for module in modules})}))
from raypruner.cli import main
main()
"""
LONG = listing(300)


def packages_of(extra):
    found = set()
    for requirement in map(Requirement, PROJECT["optional-dependencies"][extra]):
        own = requirement.name == "raypruner"
        found |= set().union(*map(packages_of, requirement.extras)) if own else {canonicalize_name(requirement.name)}
    return found


def test_each_extra_brings_the_modules_that_messages_promise():
    providers = {module: set(map(canonicalize_name, names)) for module, names in packages_distributions().items()}
    providers |= {"litellm": {"mini-swe-agent"}, "vllm": {"vllm"}}
    for extra, modules in EXTRAS.items():
        assert [module for module in modules if not providers[module] & packages_of(extra)] == [], extra


def test_a_plain_install_uses_ranges_and_pulls_in_no_extra():
    waiting, seen = list(map(Requirement, PROJECT["dependencies"])), set()
    assert all(">=" in str(one.specifier) and "==" not in str(one.specifier) for one in waiting)
    while waiting:
        one = waiting.pop()
        if (name := canonicalize_name(one.name)) not in seen and (not one.marker or one.marker.evaluate({"extra": ""})):
            seen.add(name)
            waiting += map(Requirement, distribution(name).requires or ())
    assert seen & packages_of("dev") == set()


def check_light_commands(command, folder, **options):
    steps = write_jsonl(folder / "steps.jsonl", [record(LONG)])
    runs = logs.write_logs(folder / "logs", runs=1)
    assert '"kept_line_count"' in run(*command, "prune", "--steps", steps, **options)
    assert '"tool_response"' in run(*command, "steps", runs, **options)
    assert "not logged to MLflow" in run(*command, "eval", steps, **options)
    run(*command, "replay", runs, "--page", folder / "replay.html", **options)
    assert "<svg" in (folder / "replay.html").read_text()
    url = f"http://127.0.0.1:{(port := free_port())}"
    with started(*command, "serve", "--port", port, **options) as server:
        wait_until_healthy(server, url)
        answer = httpx.post(f"{url}/prune", json=record(LONG), timeout=60, trust_env=False).json()
        assert len(answer["line_scores"]) == 300, json.dumps(answer)
        run(*command, "fetch", "--url", url, **options)
    run(*command, "savings", **options)


def test_the_light_commands_need_no_extra(tmp_path):
    check_light_commands([sys.executable, "-c", PLAIN], tmp_path, RAYPRUNER_HOME=str(tmp_path / "home"))
    run(sys.executable, "-c", PLAIN.replace("main()", "import raypruner.launch.session, raypruner.launch.daemon"))


@pytest.mark.parametrize(
    ("arguments", "extra"),
    [
        ("train", "train"),
        ("serve --ray --port 0", "ray"),
        ("serve --port 0 store.url=redis://127.0.0.1:1", "redis"),
        ("steps {folder}/steps.parquet", "data"),
        ("prune --steps {folder}/steps.jsonl --head models:/raypruner/1", "mlflow"),
        ("prune --steps {folder}/steps.jsonl --head {head}", "backbone"),
    ],
)
def test_a_missing_extra_is_named_in_one_line(arguments, extra, head_folder, tmp_path):
    write_jsonl(tmp_path / "steps.jsonl", [record(LONG)])
    (tmp_path / "steps.parquet").touch()
    words = [word.format(folder=tmp_path, head=head_folder) for word in arguments.split()]
    printed = run(sys.executable, "-c", PLAIN, *words, succeeds=False)
    assert re.search(rf"^error: .*pip install 'raypruner\[{extra}\]'\n\Z", printed, re.M), printed
    assert "Traceback" not in printed


@pytest.mark.slow
def test_the_wheel_alone_is_small_and_prunes_and_serves(tmp_path):
    venv = tmp_path / "venv"
    run(sys.executable, "-m", "build", "--wheel", "--no-isolation", "--outdir", tmp_path)
    run(sys.executable, "-m", "venv", "--without-pip", venv)
    install = ["install", "--constraint", REPOSITORY / "constraints.txt", *tmp_path.glob("*.whl")]
    run(sys.executable, "-m", "pip", "--python", venv / "bin/python", *install, PYTHONPATH="")
    assert sum(path.lstat().st_size for path in (venv / "lib").rglob("*")) < 250e6
    isolated = {"cwd": tmp_path, "PYTHONPATH": "", "RAYPRUNER_HOME": str(tmp_path / "home")}
    check_light_commands([venv / "bin/raypruner"], tmp_path, **isolated)
