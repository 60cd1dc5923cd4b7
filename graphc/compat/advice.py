"""What `graphc run` adds under a traceback that Python 2's code, or an old pickle, has caused.

Like `removed.py`, this is loaded by its path, and imports nothing of graphc's.
"""

from __future__ import annotations

import re
import shlex
import sys
import traceback
from importlib.util import find_spec
from pathlib import Path

_OLD_SYNTAX = re.compile(
    r"""
    (^|[:;])\s*(print|exec)\b(\s+[^\s(=]|\s*["'])  # Statements that became functions.
    | ^\s*(except\b[^(]*|except\s*\(.*\)\s*|raise\s+[\w.]+\s*),
    | (\bdef\s+\w+\s*\((.*,)?|\blambda\b([^:]*,)?)\s*\(  # A tuple among the parameters.
    | `.+` | <> | \b\d+L\b | (?<![\w.])0\d+\b | \bur["']
    """,
    re.VERBOSE,
)
_OLD_MODULES = "cPickle cStringIO StringIO urllib2 urlparse ConfigParser Queue __builtin__ copy_reg Tkinter"
_OLD_BUILTINS = "xrange unicode basestring long raw_input unichr execfile reduce"
_OLD_METHODS = "iteritems itervalues iterkeys has_key"
# What Python 3 says of code that it can parse, and that the converter mends.
_OLD_USAGE = re.compile(
    r"cannot import name '(izip|izip_longest|imap|ifilter|ifilterfalse)' from 'itertools'"
    r"|module 'itertools' has no attribute '(izip|izip_longest|imap|ifilter|ifilterfalse)'"
    r"|module '(sys|os)' has no attribute '(maxint|getcwdu)'"
    r"|for >>: 'builtin_function_or_method' and"
    r"|'(dict_keys|dict_values|dict_items|map|zip|filter)' object is not subscriptable"
    r"|'generator' object has no attribute 'next'"
)

_NOT_CONVERTED = """No converter mends these, so look for them yourself:
- `/` between integers now gives a float, also for symbolic ones. Write `//` for sizes, counts and indices.
- Python 2's pickles open only with pickle.load(open(path, "rb"), encoding="latin1")."""

OLD_PICKLE = (
    """If Python 2 wrote this pickle, open it with pickle.load(open(path, "rb"), encoding="latin1")."""
)
THEANOS_PICKLE = """If a pickle holds Theano's computations or functions, open the rest of it with \
theano.misc.pkl_utils.CompatUnpickler(file).load(), which reads Python 2's pickles too."""


def _is_python_2(error: BaseException, line: str) -> bool:
    match error:
        case SyntaxError():
            is_named = re.search("Missing parentheses in call|parameters cannot be parenthesized", error.msg)
            return bool(is_named or _OLD_SYNTAX.search(error.text or ""))
        case ImportError() | AttributeError() | TypeError() if _OLD_USAGE.search(str(error)):
            return True
        case TypeError():  # As in print("%d") % 3, which was one statement.
            return "for %: 'NoneType'" in str(error) and bool(re.search(r"\bprint\s*\(", line))
        case ModuleNotFoundError():
            return error.name in _OLD_MODULES.split()
        case NameError():  # Python 3.14 reads `except KeyError, e` as a list of two classes.
            return error.name in _OLD_BUILTINS.split() or bool(
                re.match(rf"except\b.*,\s*{error.name}\s*:", line)
            )
        case AttributeError():
            return error.name in _OLD_METHODS.split() and isinstance(error.obj, dict)
    return False


def _project_of(file: Path) -> Path:
    """Return the checkout that holds a file, or else its top package, or else its folder."""
    if "site-packages" not in file.parts:
        for folder in file.parents:
            if (folder / ".git").exists() and folder not in (Path.home(), *Path.home().parents):
                return folder
    folder = file.parent
    while (folder.parent / "__init__.py").exists():
        folder = folder.parent
    return folder


def conversion_command(folder: Path) -> str:
    python, target = shlex.quote(sys.executable), shlex.quote(str(folder))
    converter = next(filter(find_spec, ("fissix", "lib2to3")), None)  # Python 3.13 dropped its own.
    install = "" if converter else f"{python} -m pip install fissix && "
    return f"{install}{python} -m {converter or 'fissix'} --write --no-diffs {target}"


def advice_for(error: BaseException) -> str | None:
    frames = traceback.extract_tb(error.__traceback__)
    line = (frames[-1].line or "") if frames else ""
    is_loading = bool(re.search(r"\bloads?\(", line))
    if frames[1:] and frames[-1].name == "decode":  # A file that was opened as text fails in its codec.
        is_loading = bool(re.search(r"(?i)(pickle|pkl)\.load\(", frames[-2].line or ""))
    if isinstance(error, TabError):
        return (
            "Python 2 took a tab for eight spaces.\nFix: replace the tabs in that file, as `expand -i` does."
        )
    if _is_python_2(error, line):
        file = error.filename if isinstance(error, SyntaxError) else frames[-1].filename
        command = conversion_command(_project_of(Path(file or "").absolute()))
        fix = "convert its folder, which keeps each original as a .bak file"
        return f"{file} is written in Python 2.\nFix: {fix}:\n\n    {command}\n\n{_NOT_CONVERTED}"
    if is_loading and isinstance(error, UnicodeDecodeError):
        return OLD_PICKLE
    if is_loading and isinstance(error, TypeError) and "bytes-like object is required" in str(error):
        return OLD_PICKLE
    if is_loading and re.search(r"Can't .* '(theano|graphc)\.", str(error)):
        return THEANOS_PICKLE
    if is_loading and "theano" in sys.modules and re.search("__new__|NEWOBJ|state is not a dict", str(error)):
        return THEANOS_PICKLE
    return None
