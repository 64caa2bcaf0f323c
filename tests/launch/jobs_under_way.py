"""A job that a test disturbs while it runs."""

import contextlib
import json
import os
import signal
import subprocess
import tempfile
import time
from pathlib import Path


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.002)
    return result


def logged(path):
    """The whole lines of a log that may be growing."""
    text = path.read_text() if path.exists() else ""
    return [json.loads(line) for line in text.split("\n")[:-1]]


def environment_of(process):
    try:
        entries = (process / "environ").read_bytes().decode(errors="replace").split("\0")
    except OSError:
        return {}
    return dict(entry.partition("=")[::2] for entry in entries)


class Job:
    """Knows its processes by a mark in their environment, so it never touches others."""

    def __init__(self, command, **options):
        self.stderr = tempfile.NamedTemporaryFile("r")  # noqa: SIM115
        with Path(self.stderr.name).open("a") as errors:
            self.process = subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=errors,
                stderr=errors,
                env=os.environ | {"PIPEFIT_TEST_JOB": self.stderr.name},
                start_new_session=True,
                **options,
            )

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.kill()
        self.stderr.close()

    def processes(self):
        """The environment of each one that is alive, by its id."""
        found = {int(path.name): environment_of(path) for path in Path("/proc").glob("[0-9]*")}
        return {k: v for k, v in found.items() if v.get("PIPEFIT_TEST_JOB") == self.stderr.name}

    def rank(self, number):
        ranks = {v.get("OMPI_COMM_WORLD_RANK"): k for k, v in self.processes().items()}
        return ranks[str(number)]

    def send(self, number, processes=None):
        for process in processes or self.processes():
            with contextlib.suppress(ProcessLookupError):
                os.kill(process, number)

    def kill(self):
        while self.processes():
            self.send(signal.SIGKILL)
        self.process.kill()
        self.process.wait()

    def output(self):
        return Path(self.stderr.name).read_text()

    def wait_for_steps(self, log, count):
        def has_them():
            assert self.process.poll() is None, self.output()
            return len(logged(log)) >= count

        wait_until(has_them)

    def end(self):
        """The exit status, once no process is left."""
        status = self.process.wait(120)
        wait_until(lambda: not self.processes(), 20)
        return status
