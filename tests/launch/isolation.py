"""A place to run real agents in: a home of its own, an environment built from nothing, and only loopback."""

import contextlib
import os
import pty
import re
import select
import shutil
import signal
import socket
import subprocess
import sys
import termios
import time
from pathlib import Path

import pytest

from raypruner.launch.proxy_folder import ProxyFolder

AGENTS_VARIABLE = "RAYPRUNER_TEST_AGENTS"
PLATFORM = Path(__file__).parents[2] / "platform"

# Holds the namespaces, and hands the tests a socket that listens inside them.
_HOLDER = """
import fcntl, socket, struct, sys
SIOCSIFFLAGS, IFF_UP = 0x8914, 1
fcntl.ioctl(socket.socket(), SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", IFF_UP))
channel, listener = socket.socket(fileno=0), socket.create_server(("127.0.0.1", 0))
socket.send_fds(channel, [b"x"], [listener.fileno()])
channel.recv(1)
"""


def find_agent(program):
    """The folder that RAYPRUNER_TEST_AGENTS names is searched in place of PATH."""
    folders = [os.environ.get(AGENTS_VARIABLE) or os.environ["PATH"], str(Path(sys.executable).parent)]
    return shutil.which(program, path=os.pathsep.join(folders)) or pytest.skip(f"{program} is not installed")


def wait_until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return found


@contextlib.contextmanager
def private_network():
    """Gives a socket that listens in a network with only loopback, and the words that run a command there."""
    if not (shutil.which("unshare") and shutil.which("nsenter")):
        pytest.skip("agents run only in a network namespace, which needs unshare and nsenter")
    ours, theirs = socket.socketpair()
    command = ["unshare", "--map-root-user", "--net", sys.executable, "-I", "-c", _HOLDER]
    with subprocess.Popen(command, stdin=theirs, env={"PATH": os.environ["PATH"]}) as holder, ours:
        theirs.close()
        if not (descriptors := socket.recv_fds(ours, 1, 1)[1]):
            pytest.skip("this machine allows no network namespace")
        with socket.socket(fileno=descriptors[0]) as listener:
            enter = [shutil.which("nsenter"), f"--target={holder.pid}", "--user", "--net", "--preserve-credentials"]
            yield listener, enter


class Terminal:
    def __init__(self, descriptor, process):
        self._descriptor, self.process, self.screen = descriptor, process, ""

    def type(self, keys, until):
        """Types the keys, and reads until the text `until` appears."""
        before, deadline = len(self.screen), time.monotonic() + 90
        os.write(self._descriptor, keys.encode())
        while until not in self.screen[before:]:
            assert time.monotonic() < deadline, re.sub(r"\x1b\[[\d;?]*\w", " ", self.screen)[-2000:]
            if select.select([self._descriptor], [], [], 1)[0]:
                self.screen += os.read(self._descriptor, 65536).decode(errors="replace")


class Desk:
    """One user's home and project. Leaving it ends what was started there."""

    raypruner_run = (sys.executable, "-m", "raypruner", "run")

    def __init__(self, folder, enter=()):
        self.home, self.project, self.programs = folder / "home", folder / "project", folder / "bin"
        for one in (self.home, self.project, self.programs, folder / "tmp"):
            one.mkdir(parents=True)
        self._enter, self._started = list(enter), []
        self.environment = {
            "HOME": str(self.home),
            "TMPDIR": str(folder / "tmp"),
            "PATH": f"{self.programs}:/usr/bin:/bin",
            "SHELL": "/bin/bash",
            "LANG": "C.UTF-8",
            "PYTHONPATH": str(PLATFORM),
            "RAYPRUNER_HOME": str(self.home / "raypruner"),
            "AWS_EC2_METADATA_DISABLED": "true",
        }

    def __enter__(self):
        return self

    def __exit__(self, *error):
        for process in self._started:
            process.terminate()
            process.wait(60)
        self.stop_proxies()

    def proxies(self):
        """The addresses of those that are running."""
        addresses = []
        for folder in map(ProxyFolder, self.home.glob("*/proxies/*")):
            with folder.turn():
                addresses.append(folder.live_address())
        return list(filter(None, addresses))

    def stop_proxies(self):
        for address in self.proxies():
            os.kill(address.pid, signal.SIGTERM)
        wait_until(lambda: not self.proxies())

    def point_makers_at(self, url):
        for maker, path in {"ANTHROPIC": "anthropic", "OPENAI": "openai/v1", "CHATGPT": "chatgpt"}.items():
            self.environment[f"RAYPRUNER_{maker}_URL"] = f"{url}/{path}"

    def install(self, program):
        for name, path in {program: find_agent(program), "node": shutil.which("node")}.items():
            if path and not (self.programs / name).exists():
                (self.programs / name).symlink_to(path)

    def write(self, name, text):
        """A file in the home."""
        (path := self.home / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        return path

    def start(self, *command, **options):
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        # Where the tests run as a background job or under nohup, the process would inherit that these are ignored.
        options["preexec_fn"] = lambda: [signal.signal(one, signal.SIG_DFL) for one in (signal.SIGINT, signal.SIGHUP)]
        words = [*self._enter, *map(str, command)]
        self._started.append(subprocess.Popen(words, env=self.environment, cwd=self.project, **pipes | options))
        return self._started[-1]

    @contextlib.contextmanager
    def terminal(self, *command):
        ours, theirs = pty.openpty()
        termios.tcsetwinsize(ours, (50, 200))
        self.environment["TERM"] = "xterm-256color"
        process = self.start("setsid", "--ctty", *command, stdin=theirs, stdout=theirs, stderr=theirs)
        try:
            yield Terminal(ours, process)
        finally:
            os.close(theirs)
            os.close(ours)  # which hangs up

    def run(self, *command, timeout=240):
        with self.start(*command) as process:
            try:
                output, errors = process.communicate(timeout=timeout)
            finally:
                process.terminate()
        return subprocess.CompletedProcess(command, process.returncode, output, errors)
