"""METEOR, by the Java program that comes with pycocoevalcap.

pycocoevalcap's own wrapper hangs when Java fails, and misreads numbers in a German locale.
"""

import shutil
import subprocess
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from pycocoevalcap.meteor import meteor

from tfscst.support.terminal import progress

_JAR = Path(meteor.__file__).with_name(meteor.METEOR_JAR)
_JAVA_OPTIONS = ("-Xmx2G", "-Duser.language=en", "-Duser.country=US", "-Dfile.encoding=UTF-8")
_PATIENCE_SECONDS = 120  # for one answer; the first waits for the paraphrase table to load
_SEPARATOR = " ||| "


class MeteorUnavailable(Exception):
    """The message says why."""


def meteor_score(pairs: Sequence[tuple[str, Sequence[str]]]) -> float:
    """Returns the corpus score of tokenized captions, each paired with its references."""
    with _started() as java, progress("METEOR", len(pairs)) as bar:
        statistics = []
        for caption, references in pairs:
            # Bars separate the fields, so the text may hold none.
            fields = [text.replace("|", " ") for text in (*references, caption)]
            statistics += _ask(java, _SEPARATOR.join(["SCORE", *fields]), lines=1)
            bar.advance()
        return float(_ask(java, _SEPARATOR.join(["EVAL", *statistics]), len(pairs) + 1)[-1])


@contextmanager
def _started() -> Iterator[subprocess.Popen[str]]:
    if not (program := shutil.which("java")):
        raise MeteorUnavailable("it needs Java, which is not on the PATH")
    command = [program, *_JAVA_OPTIONS, "-jar", str(_JAR), "-", "-", "-stdio", "-l", "en", "-norm"]
    try:
        java = subprocess.Popen(
            command,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            encoding="utf-8",
            errors="replace",
        )
    except OSError as error:
        raise MeteorUnavailable(f"Java does not start ({error.strerror})") from None
    try:
        yield java
    finally:
        java.kill()
        java.wait()
        for pipe in filter(None, (java.stdin, java.stdout)):
            with suppress(BrokenPipeError):  # a dead Java leaves a request unsent
                pipe.close()


def _ask(java: subprocess.Popen[str], request: str, lines: int) -> list[str]:
    """Returns an answer's lines, which hold numbers."""
    assert java.stdin and java.stdout
    watchdog = threading.Timer(_PATIENCE_SECONDS, java.kill)
    watchdog.start()
    try:
        print(request, file=java.stdin, flush=True)
        answer = [java.stdout.readline().strip() for _ in range(lines)]
        for line in answer:
            float(line.partition(" ")[0])
    except (OSError, ValueError):
        raise MeteorUnavailable("Java stopped or gave no answer. Check `java -version`") from None
    finally:
        watchdog.cancel()
    return answer
