"""The ordinary `train` command as a subprocess, and then `report`."""

import json
import os
import re
import shlex
import subprocess
import sys
import threading
from collections import deque
from pathlib import Path
from typing import Any

from maskmatch_cli.console import printable
from maskmatch_cli.errors import UserError
from maskmatch_cli.report.verdict import assessment_sentences

_PROGRESS = re.compile(r"(?P<title>[^|]+?) (?P<text>(?P<done>[\d,]+)/(?P<total>[\d,]+), [^|]* left)")
_LINES_KEPT = 40


class Training:
    """One run at a time. `state` is idle, running, stopping, stopped, failed or done."""

    def __init__(self) -> None:
        self.state = "idle"
        self.report: Path | None = None
        self._details: dict[str, Any] = {}
        self._log: deque[str] = deque(maxlen=_LINES_KEPT)
        self._process: subprocess.Popen[str] | None = None
        self._lock = threading.Lock()

    def status(self) -> dict[str, Any]:
        return {"state": self.state, "log": list(self._log.copy()), **self._details}

    def start(self, arguments: list[str]) -> None:
        with self._lock:
            if self.state in ("running", "stopping"):
                raise UserError("A model is being trained already.")
            self._log.clear()
            self._process = _launch([*arguments, "--json"])
            self.state, self.report, self._details = "running", None, {"command": _shown(arguments)}
        threading.Thread(target=self._follow, args=[self._process], daemon=True).start()

    def stop(self, wait: bool = False) -> None:
        """`train` saves when it is told to end, and the same command resumes."""
        with self._lock:
            if self._process and self.state == "running":
                self.state = "stopping"
                self._process.terminate()
        if wait and self._process:
            self._process.wait()

    def _follow(self, process: "subprocess.Popen[str]") -> None:
        output = self._output_of(process)
        if process.returncode:
            self.state = "stopped" if self.state == "stopping" else "failed"
            return
        summary = json.loads(output)
        run, report = summary["run"], Path(summary["run"], "report.html")
        self._details["progress"] = {"title": "Writing the report", "done": 0, "total": 0, "text": ""}
        self._output_of(_launch(["report", run, "--html", str(report)]))
        self.report = report if report.exists() else None
        tested = [f"Test error: {summary['test_error']:.1f}%."] if summary["test_error"] is not None else []
        self._details |= {
            "run": run,
            "report": bool(self.report),
            "result": [*tested, *assessment_sentences(summary, "Review shows them.")],
            "next": [
                _shown(["predict", run, "NEW_IMAGES/", "--out", "predictions.csv"]),
                _shown(["export", run, "--out", "model.onnx"]),
            ],
        }
        self.state = "done"

    def _output_of(self, process: "subprocess.Popen[str]") -> str:
        """Follows its messages to the end. Its stdout is read beside them, so that neither pipe fills up."""
        assert process.stdout and process.stderr
        output: list[str] = []
        (reader := threading.Thread(target=output.extend, args=[process.stdout], daemon=True)).start()
        for line in process.stderr:
            if match := _PROGRESS.match(line):
                numbers = {key: int(match[key].replace(",", "")) for key in ("done", "total")}
                self._details = self._details | {"progress": match.groupdict() | numbers}
            else:
                self._log.append(line.rstrip())
        reader.join()
        process.wait()
        return "".join(output)


def _launch(arguments: list[str]) -> "subprocess.Popen[str]":
    # -P keeps a Python file among the user's images from being imported.
    command = [sys.executable, "-P", "-m", "maskmatch_cli", *arguments]
    environment = os.environ | {"MASKMATCH_PROGRESS_SECONDS": "0.5", "PYTHONIOENCODING": "utf-8", "TTY_COMPATIBLE": "0"}
    pipes: dict[str, Any] = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return subprocess.Popen(command, env=environment, encoding="utf-8", errors="replace", **pipes)


def _shown(arguments: list[str]) -> str:
    words = ["maskmatch", *arguments]
    return printable(subprocess.list2cmdline(words) if os.name == "nt" else shlex.join(words))
