"""Computes METEOR with the Java program that comes with pycocoevalcap.

pycocoevalcap's own wrapper hangs when Java fails, and misreads numbers in a German locale.
"""

import shutil
import subprocess
import threading
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from pycocoevalcap.meteor import meteor

from tfscst.support.errors import RewardError

_JAR = Path(meteor.__file__).with_name(meteor.METEOR_JAR)
_JAVA_OPTIONS = ("-Xmx2G", "-Duser.language=en", "-Duser.country=US", "-Dfile.encoding=UTF-8")
_PATIENCE_SECONDS = 120  # for one answer; the first waits for the paraphrase table to load


class MeteorUnavailable(RewardError):
    """Java is missing, did not start or stopped answering, so METEOR cannot be computed."""

    def __init__(self, reason: str) -> None:
        super().__init__(f"METEOR failed: {reason}.")
        self.reason = reason


class MeteorScores(NamedTuple):
    of_sentences: list[float]
    of_corpus: float


class Meteor:
    """Scores METEOR in one Java process, which starts on first use and lives until `close`."""

    def __init__(self) -> None:
        self._java: subprocess.Popen[str] | None = None

    def scores(self, pairs: Iterable[tuple[str, Sequence[str]]]) -> MeteorScores:
        """Scores tokenized captions, each paired with its references."""
        self._java = self._java or _start()
        statistics = []
        for caption, references in pairs:
            # Bars separate the fields, so the text may hold none.
            fields = [text.replace("|", " ") for text in (*references, caption)]
            statistics += _ask(self._java, ["SCORE", *fields], num_lines=1)
        answer = _ask(self._java, ["EVAL", *statistics], num_lines=len(statistics) + 1)
        *of_sentences, of_corpus = map(float, answer)
        return MeteorScores(of_sentences, of_corpus)

    def close(self) -> None:
        if self._java:
            # Leaving the block closes the pipes and waits. A dead Java leaves a request unsent.
            with suppress(BrokenPipeError), self._java:
                self._java.kill()
            self._java = None


def _start() -> subprocess.Popen[str]:
    program = shutil.which("java")
    if not program:
        raise MeteorUnavailable("it needs Java, which is not on the PATH")
    command = [program, *_JAVA_OPTIONS, "-jar", str(_JAR), "-", "-", "-stdio", "-l", "en", "-norm"]
    try:
        return subprocess.Popen(
            command,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            encoding="utf-8",
            errors="replace",
            start_new_session=True,  # Ctrl-C lets a step finish, and the step needs Java
        )
    except OSError as error:
        raise MeteorUnavailable(f"Java does not start ({error.strerror})") from None


def _ask(java: subprocess.Popen[str], fields: list[str], num_lines: int) -> list[str]:
    """Sends Java a request and returns the lines of its answer. Kills Java if it takes too long."""
    assert java.stdin and java.stdout
    watchdog = threading.Timer(_PATIENCE_SECONDS, java.kill)
    watchdog.start()
    try:
        print(" ||| ".join(fields), file=java.stdin, flush=True)
        answer = [java.stdout.readline().strip() for _ in range(num_lines)]
        for line in answer:
            float(line.partition(" ")[0])  # raises unless the line starts with a number
    except (OSError, ValueError):
        raise MeteorUnavailable("Java stopped or gave no answer. Check `java -version`") from None
    finally:
        watchdog.cancel()
    return answer
