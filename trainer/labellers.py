"""Finding a labeller whose labels run against everybody else's."""

from ..model_repo.arrays import Floats
from .gate import p_ranks
from .lessons import Lessons

_AGAINST = 0.05
_WITH = 0.01


def contrarians(preview: Floats, lessons: Lessons) -> list[str]:
    """Those who call fake what a patch finds real, while the larger rest agree with that patch."""
    found = []
    for labeller in sorted(set(lessons.labellers) - {""}):
        own = lessons.labellers == labeller
        theirs, others = lessons.is_fake[own], lessons.is_fake[~own]
        if (
            len(theirs) < len(others)
            and all(0 < labels.sum() < len(labels) for labels in (theirs, others))
            and p_ranks(-preview[own], theirs) < _AGAINST
            and p_ranks(preview[~own], others) < _WITH
        ):
            found.append(str(labeller))
    return found
