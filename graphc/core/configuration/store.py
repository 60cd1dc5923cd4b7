"""The configuration object: the value of each setting, and where that value came from."""

import os
import re
import sys
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches
from typing import Any

from .legacy import FIXED, OBSOLETE, SECTIONS, Fixed
from .settings import SETTINGS, Setting
from .sources import ConfigurationError, Entry, read_entries

_SETTINGS = {setting.name.lower(): setting for setting in SETTINGS}
_KNOWN_KEYS = [*_SETTINGS, *FIXED, *OBSOLETE]
_EMBEDDED_SETTING = re.compile(rf"[\s,;]({'|'.join(_SETTINGS)})\s*=", re.IGNORECASE)

# Called when a program assigns another device. If one raises, the assignment is undone.
device_checks: list[Callable[[], object]] = []


class Config:
    """graphc's settings, as attributes. `docs/configuration.md` describes each one."""

    floatX: str
    device: str
    mode: str
    on_unused_input: str
    base_compiledir: str | None
    cxx: str | None
    threads: int | None
    cache_size: int
    precision: str
    gpu_libraries: bool
    cuda_graphs: bool
    cache_plans: bool
    autotune: bool
    memory_budget: int | None
    compute_test_value: str
    profile: bool
    print_passes: bool

    _origins: dict[str, str]
    _inert: dict[str, object]  # Values that nothing in graphc reads.

    def __init__(self, entries: Iterable[Entry] = ()) -> None:
        """Start from the defaults and apply `entries`, of which later ones win."""
        vars(self).update({setting.name: setting.default for setting in SETTINGS})
        self._origins = {setting.name: "default" for setting in SETTINGS}
        self._inert = OBSOLETE | {key: fixed.value for key, fixed in FIXED.items()}
        # Only winners are checked, so that GRAPHC_FLAGS can override a value that suits Theano alone.
        for entry in {_normal(entry.key): entry for entry in entries}.values():
            self._apply(entry)

    def __getattr__(self, name: str) -> Any:
        key = _normal(name)
        if name.startswith("_"):
            raise AttributeError(name)
        if key in _SETTINGS:
            return vars(self)[_SETTINGS[key].name]
        if key in self._inert:
            return self._inert[key]
        if key in SECTIONS:
            return _Section(self, name)
        raise AttributeError(f"graphc.config has no setting {name!r}.\nFix: {_spelling_fix(key)}.")

    def __setattr__(self, name: str, value: object) -> None:
        if name.startswith("_"):
            super().__setattr__(name, value)
        else:
            self._apply(Entry(name, value, _calling_line()))

    def __repr__(self) -> str:
        return "\n".join(f"{entry.key} = {entry.value!r}  ({entry.origin})" for entry in describe(self))

    @contextmanager
    def change_flags(self, **values: object) -> Iterator[None]:
        """Change settings inside a `with` block or a decorated function, and restore them afterwards."""
        keys = set(map(_normal, values))
        settings = [entry for entry in describe(self) if entry.key.lower() in keys]
        inert = {key: self._inert[key] for key in keys if key in self._inert}
        try:
            for name, value in values.items():
                setattr(self, name, value)
            yield
        finally:
            self._inert = {key: value for key, value in self._inert.items() if key not in keys} | inert
            for entry in settings:
                self._apply(entry)

    def _apply(self, entry: Entry) -> None:
        key = _normal(entry.key)
        _refuse_joined_settings(entry)
        if key in _SETTINGS:
            setting = _SETTINGS[key]
            vars(self)[setting.name] = _parse(setting, entry)
            self._origins[setting.name] = entry.origin
        elif key in FIXED:
            _check_fixed(FIXED[key], entry)
        else:
            if not _is_obsolete(key):
                message = f"{entry.key!r} is not a setting, and has no effect.\nFix: {_spelling_fix(key)}."
                warnings.warn(f"{entry.origin}: {message}", stacklevel=3)
            self._inert[key] = entry.value


class ProcessConfig(Config):
    """Reads the environment and the user's files at its first use, so that a mistake stops no import."""

    def __init__(self) -> None:
        pass

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__") or "_origins" in vars(self):
            return super().__getattr__(name)
        self._read()
        return getattr(self, name)

    def __setattr__(self, name: str, value: object) -> None:
        self._read()
        before = Entry("device", self.device, self._origins["device"])
        super().__setattr__(name, value)
        try:
            for check in device_checks if self.device != before.value else ():
                check()
        except Exception:
            self._apply(before)
            raise

    def _read(self) -> None:
        if "_origins" not in vars(self):
            vars(self).update(vars(Config(read_entries(os.environ))))


config: Config = ProcessConfig()


class _Section:
    """The `config.dnn` of `config.dnn.enabled`."""

    def __init__(self, config: Config, prefix: str) -> None:
        vars(self).update(_config=config, _prefix=prefix)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self._config, f"{self._prefix}.{name}")

    def __setattr__(self, name: str, value: object) -> None:
        setattr(self._config, f"{self._prefix}.{name}", value)


def describe(config: Config) -> list[Entry]:
    """Return each setting's name, value and origin: "default", a flag variable, or a file and line."""
    return [Entry(name, getattr(config, name), origin) for name, origin in config._origins.items()]


def _normal(key: str) -> str:
    """Normalise a key. Theano-PyMC spells `blas.ldflags` as `blas__ldflags`."""
    return key.lower().replace("__", ".")


def _parse(setting: Setting, entry: Entry) -> object:
    text = str(entry.value).strip()
    if setting.default is None and text.lower() == "none":
        return None
    try:
        return setting.parse(text)
    except ValueError:
        lacking = text and re.fullmatch(setting.unsupported, text, re.IGNORECASE)
        raise ConfigurationError(
            f"{entry.origin}: {setting.name}={entry.value!r} is not {'supported' if lacking else 'valid'}.\n"
            f"Fix: set {setting.name} to {setting.expected}."
        ) from None


def _check_fixed(fixed: Fixed, entry: Entry) -> None:
    if fixed.allows(entry.value):
        return
    message = (
        f"{entry.origin}: {entry.key}={entry.value!r} is not supported: {fixed.reason}.\n"
        f"Fix: remove it, or set {entry.key} to {fixed.value}."
    )
    if fixed.changes_results:
        raise ConfigurationError(message)
    warnings.warn(message, stacklevel=4)


def _refuse_joined_settings(entry: Entry) -> None:
    """Raise if a value holds another setting.

    In `openmp=True device=cuda`, the device would otherwise vanish into an ignored value.
    """
    joined = _EMBEDDED_SETTING.search(str(entry.value))
    if joined:
        raise ConfigurationError(
            f"{entry.origin}: the value of {entry.key}, {entry.value!r}, runs on into {joined[1]}.\n"
            "Fix: separate flags with commas, and give each setting in a file its own line."
        )


def _is_obsolete(key: str) -> bool:
    section, name = key.partition(".")[0], key.rpartition(".")[2]
    # A real setting under an obsolete section is a line added at the end of a file, not an obsolete key.
    return key in OBSOLETE or (
        section in SECTIONS and name != key and name not in _SETTINGS and name not in FIXED
    )


def _spelling_fix(key: str) -> str:
    name = re.split(r"[.\s]", key)[-1]
    if name != key and name in _KNOWN_KEYS:
        return f"write it as {_spelling(name)}, which in a file goes under [global]"
    nearest = get_close_matches(key, _KNOWN_KEYS, n=1) or get_close_matches(name, _KNOWN_KEYS, n=1)
    if nearest:
        return f"if you meant {_spelling(nearest[0])}, write that"
    return "use one of " + ", ".join(setting.name for setting in SETTINGS)


def _spelling(key: str) -> str:
    return _SETTINGS[key].name if key in _SETTINGS else key


def _calling_line() -> str:
    frame = sys._getframe()
    while frame.f_back is not None and frame.f_globals.get("__name__") in (__name__, "contextlib"):
        frame = frame.f_back
    return f"{frame.f_code.co_filename}:{frame.f_lineno}"
