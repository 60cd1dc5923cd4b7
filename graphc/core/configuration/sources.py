"""Flag variables and configuration files, read into keys and values that remember where they were typed."""

import os
import re
import shlex
import warnings
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from .settings import SETTINGS

_COMMENT = r"(?:[#;].*)?"
_SECTION = re.compile(rf"\[\s*(?P<name>[^\]]+?)\s*\]\s*(?P<rest>.*?)\s*{_COMMENT}")
_ASSIGNMENT = re.compile(r"(?P<key>[A-Za-z][\w.-]*)\s*[=:](?P<value>.*)")
_ODD_ASSIGNMENT = re.compile(r"(?P<key>[^\0\[=:]+?)\s*[=:](?P<value>.*)")  # Such as `export device=cuda`.
_PLACEHOLDER = re.compile(r"%\((\w+)\)s")
_QUOTED = re.compile(rf"""\s*(?P<quote>["'])(?P<text>(?:(?!(?P=quote)).)*)(?P=quote)\s*{_COMMENT}""")
_TRAILING_COMMENT = re.compile(r"\s[#;].*")
_TOP_SECTIONS = ("global", "default")


class ConfigurationError(ValueError):
    """A setting that cannot be read or honoured."""


@dataclass(frozen=True)
class Entry:
    key: str
    value: object
    origin: str  # A variable's name, or a file and line.


def read_entries(environment: Mapping[str, str]) -> Iterator[Entry]:
    """Return everything that the user configured, lowest precedence first."""
    for path in filter(None, environment.get("THEANORC", "~/.theanorc").split(os.pathsep)):
        yield from read_file(path, environment)
    yield from read_flags(environment.get("THEANO_FLAGS", ""), "THEANO_FLAGS")
    yield from read_file("~/.graphcrc", environment)
    yield from read_flags(environment.get("GRAPHC_FLAGS", ""), "GRAPHC_FLAGS")


def read_flags(text: str, variable: str) -> Iterator[Entry]:
    """Read `key=value` pairs, separated by commas outside quotes."""
    lexer = shlex.shlex(text, posix=True)
    lexer.whitespace, lexer.whitespace_split = ",", True
    lexer.commenters = lexer.escape = ""
    try:
        flags = [flag.strip() for flag in lexer]
    except ValueError:
        raise ConfigurationError(
            f"{variable}: a quote is never closed in {text!r}.\nFix: close the quote, or remove it."
        ) from None
    for flag in filter(None, flags):
        key, equals, value = flag.partition("=")
        if equals:
            yield Entry(key.strip(), value.strip(), variable)
        else:
            warnings.warn(
                f"{variable}: {flag!r} has no value, and is ignored.\n"
                "Fix: write key=value, with quotes around a value that holds a comma.",
                stacklevel=1,
            )


def read_file(name: str, environment: Mapping[str, str]) -> list[Entry]:
    """Read an INI file, if it exists. Not `configparser`, which cannot tell the line of a value."""
    path = Path(os.path.expanduser(name))
    try:
        text = path.read_text(encoding="utf-8-sig", errors="surrogateescape")
    except OSError as error:
        if not os.path.exists(path):
            return []
        raise ConfigurationError(
            f"{path}: cannot be read: {error.strerror}.\nFix: make it a readable text file, or remove it."
        ) from None

    entries: list[Entry] = []
    prefix = ""
    open_indent: int | None = None  # A line indented past this continues the last value.
    for number, raw_line in enumerate(text.split("\n"), start=1):
        line, origin = raw_line.strip(), f"{path}:{number}"
        indent = len(raw_line) - len(raw_line.lstrip())
        if not line or line.startswith(("#", ";")):
            continue
        continues = open_indent is not None and indent > open_indent
        if section := _SECTION.fullmatch(line):
            prefix = "" if section["name"].lower() in _TOP_SECTIONS else section["name"] + "."
            open_indent = None
            _check_text_after(section["name"], section["rest"], origin)
        elif assignment := (_ASSIGNMENT if continues else _ODD_ASSIGNMENT).fullmatch(line):
            entries.append(Entry(prefix + assignment["key"], _bare_value(assignment["value"]), origin))
            open_indent = indent
        elif continues:
            entries[-1] = replace(entries[-1], value=f"{entries[-1].value} {_bare_value(line)}".strip())
        else:
            raise ConfigurationError(
                f"{origin}: cannot read {line[:80]!r}.\n"
                "Fix: write `key = value`, `[section]` or `# comment` on each line, and save as UTF-8."
            )
    return _filled_in(entries, environment)


def _check_text_after(section: str, text: str, origin: str) -> None:
    """Warn that the text is ignored, unless it names a default, as the much copied `[mode]=FAST_RUN` does."""
    defaults = [f"{setting.name}={setting.default}".lower() for setting in SETTINGS]
    if text and (section + text).replace(" ", "").lower() not in defaults:
        warnings.warn(
            f"{origin}: {text!r} follows [{section}], and is ignored.\n"
            "Fix: write each `key = value` on a line of its own, under [global].",
            stacklevel=1,
        )


def _filled_in(entries: list[Entry], environment: Mapping[str, str]) -> list[Entry]:
    """Replace each `%(name)s` that names one of Theano's variables, or an earlier key of the file."""
    known = {name.lower(): environment.get(name, "") for name in ("LSCRATCH", "TMPDIR", "TEMP", "TMP")}
    known["user"] = environment.get("USER", os.path.basename(os.path.expanduser("~")))
    known["pid"] = str(os.getpid())
    filled = []
    for entry in entries:
        value = _PLACEHOLDER.sub(lambda found: known.get(found[1].lower(), found[0]), str(entry.value))
        known[entry.key.rpartition(".")[2].lower()] = value
        filled.append(replace(entry, value=value))
    return filled


def _bare_value(text: str) -> str:
    """Return a value without its quotes and trailing comment."""
    quoted = _QUOTED.fullmatch(text)
    return quoted["text"] if quoted else _TRAILING_COMMENT.sub("", text).strip()
