"""Finding the agent's program, and running it as if the shell had started it."""

import contextlib
import os
import re
import shutil
import signal
import subprocess
import sys
import sysconfig
from pathlib import Path

from raypruner.launch.command import Command
from raypruner.support.errors import UserError

_NPM_SHIM_TARGET = re.compile(r'"%dp0%\\([^"]+\.(?:exe|[cm]?js))"\s+%\*')


def find_program(name: str) -> list[str] | None:
    """Look on PATH, and then beside raypruner, where an extra may have installed it."""
    path = shutil.which(name) or shutil.which(name, path=sysconfig.get_path("scripts"))
    if path is None:
        return None
    # On Windows npm installs a batch file, and cmd.exe would reinterpret `&`, `%` and line breaks in a prompt.
    if path.lower().endswith(".cmd") and (match := _NPM_SHIM_TARGET.search(Path(path).read_text(errors="replace"))):
        target = str(Path(path).parent.joinpath(*match[1].split("\\")))
        return [target] if target.endswith(".exe") else [shutil.which("node") or "node", target]
    return [os.path.abspath(path)]


def run_in_foreground(command: Command) -> int:
    """Give the agent our terminal and open files, and return its exit code as a shell would show it."""
    try:
        child = subprocess.Popen([*command.program, *command.arguments], env=command.environment, close_fds=False)
    except OSError as error:
        raise UserError(f"{command.program[0]} could not be started: {error.strerror}") from None
    if sys.platform == "win32":
        for number in (signal.SIGINT, signal.SIGBREAK):  # the console sends these to the agent too
            signal.signal(number, signal.SIG_IGN)
        return child.wait()
    else:
        return _wait_and_relay_signals(child)


if sys.platform != "win32":
    _FROM_KEYBOARD = (signal.SIGINT, signal.SIGQUIT, signal.SIGTSTP)
    _RELAYED = (*_FROM_KEYBOARD, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2, signal.SIGCONT)

    def _wait_and_relay_signals(child: subprocess.Popen[bytes]) -> int:
        def relay(number: int, _: object) -> None:
            # The terminal has signalled the agent already, and a second Ctrl-C would end it.
            if child.returncode is None and not (number in _FROM_KEYBOARD and _in_foreground()):
                with contextlib.suppress(ProcessLookupError):
                    os.kill(child.pid, number)

        for number in _RELAYED:
            if signal.getsignal(number) != signal.SIG_IGN:  # as under nohup
                signal.signal(number, relay)
        while os.WIFSTOPPED(status := os.waitpid(child.pid, os.WUNTRACED)[1]):
            # An agent that reads Ctrl-Z itself may stop only itself. The shell returns once we have stopped too.
            if os.WSTOPSIG(status) == signal.SIGTSTP or _in_foreground():
                os.kill(os.getpid(), signal.SIGSTOP)
        child.returncode = code = os.waitstatus_to_exitcode(status)
        return code if code >= 0 else 128 - code

    def _in_foreground() -> bool:
        try:
            with open("/dev/tty", "rb", buffering=0) as terminal:
                return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
        except OSError:
            return False
