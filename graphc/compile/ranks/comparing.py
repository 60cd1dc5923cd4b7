"""Finding out whether the ranks have the same model, and the same values in it. Every rank must take part."""

from __future__ import annotations

import zlib
from collections import defaultdict
from collections.abc import Mapping, Sequence

import numpy as np

from ...core import FLOATS, SharedVariable, blame, is_encoded
from ...core.sites import user_site
from ...runtime import job
from ...runtime.snapshots import Snapshot

_LISTED_FACTS = 8


def digest(facts: Mapping[str, str]) -> str:
    return f"{zlib.crc32(ascii(sorted(facts.items())).encode()):08x}"


def require_alike(ranks: job.Job, facts: Mapping[str, str], activity: str) -> None:
    """Raise on every rank, unless all have the same facts."""
    if len(set(ranks.gather(digest(facts), activity))) == 1:
        return
    gathered, lines = ranks.gather(dict(facts), activity), []
    for subject in dict.fromkeys(subject for each in gathered for subject in each):
        holders: dict[str, list[int]] = defaultdict(list)
        for rank, each in enumerate(gathered):
            holders[each.get(subject, "none")].append(rank)
        if len(holders) > 1:
            sides = (f"{fact} on {job.ranks_text(who)}" for fact, who in holders.items())
            lines.append(f"{subject}: {'; '.join(sides)}")
    raise _error("the ranks' models differ", lines, "build the same model on every rank")


def require_equal(
    ranks: job.Job, variables: Mapping[str, SharedVariable], activity: str, cause: str, fix: str
) -> None:
    """Raise on every rank, unless each variable that all of them name is equal on all, but for rounding."""
    with Snapshot(x.cell for x in variables.values()) as snapshot:
        own = {
            subject: (snapshot.shape(x.cell), zlib.crc32(np.ascontiguousarray(snapshot.read(x.cell)).data))
            for subject, x in variables.items()
        }
        gathered, lines = ranks.gather(own, activity), []
        for subject, first in gathered[0].items():
            if not all(subject in each for each in gathered):
                continue
            x, others = variables[subject], [k for k, each in enumerate(gathered) if each[subject] != first]
            is_one_shape = all(each[subject][0] == first[0] for each in gathered)
            if others and is_one_shape and x.dtype in FLOATS and not is_encoded(x):
                value = snapshot.read(x.cell)
                verdicts = ranks.gather(_is_close(value, ranks.broadcast(value, activity)), activity)
                others = [k for k, is_close in enumerate(verdicts) if not is_close]
            if others:
                made = f", made at {x.site.file}:{x.site.line}," if x.site else ""
                lines.append(f"{subject}{made} has other values on {job.ranks_text(others)} than on rank 0")
    if lines:
        raise _error(cause, lines, fix)


def _is_close(value: np.ndarray, reference: np.ndarray) -> bool:
    """Allow half of the digits to differ, since unlike processors round one update differently."""
    scale = float(np.abs(reference).max(initial=0, where=np.isfinite(reference)))
    return np.allclose(value, reference, 0, scale * float(np.finfo(value.dtype).eps) ** 0.5, equal_nan=True)


def _error(cause: str, lines: Sequence[str], fix: str) -> ValueError:
    more = [f"and {len(lines) - _LISTED_FACTS} more"] * (len(lines) > _LISTED_FACTS)
    listed = "".join(f"\n  {line}" for line in [*lines[:_LISTED_FACTS], *more])
    return ValueError(blame(f"{cause}:{listed}", fix))


def joined() -> job.Job | None:
    """Give this process's job, which it joins now if it has not yet. None if it is alone."""
    return job.join(user_site)
