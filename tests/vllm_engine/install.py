"""Install the project, its `vllm` extra and pytest into this Python's environment, with the named build of vLLM."""

import re
import subprocess
import sys
import tomllib
from importlib.metadata import requires
from pathlib import Path

ROOT = Path(__file__).parents[2]
TOOLS = ["hypothesis", "pytest", "pytest-timeout"]
# Only models of sound and pictures need these, and PyPI's builds of them do not load beside a CPU build of torch.
MEDIA = ("torchaudio", "torchcodec", "torchvision")


def install(*arguments):
    subprocess.run([sys.executable, "-m", "pip", "install", *arguments], check=True)


def install_with_other_build(name):
    extra = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]["vllm"]
    [own], [makers] = ([one for one in extra if one.startswith(start)] for start in ("raypruner", "vllm=="))
    install("--no-deps", makers.replace("vllm", name))
    needs = [re.sub(r"\+cpu\b", "", one) for one in requires(name) if not one.startswith(MEDIA)]
    others = [one for one in extra if one not in (own, makers)]
    install("--editable", own.replace("raypruner", str(ROOT)), *others, *needs, *TOOLS)


if __name__ == "__main__":
    if sys.argv[1] == "vllm":
        install("--editable", f"{ROOT}[vllm]", *TOOLS)
    else:
        install_with_other_build(sys.argv[1])
