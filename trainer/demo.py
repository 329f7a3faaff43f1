"""The whole loop on a made-up feed: a forum about celebrities turns to coins."""

import random
import tomllib
from collections.abc import AsyncIterator
from pathlib import Path
from typing import Any, NamedTuple

from ..schemas.events import Decision, Label
from ..schemas.settings import BudgetSettings, EvidenceSettings, Settings, TrainerSettings
from .rehearsal import rehearse

POSTS_A_STEP = 100
_TOPICS = ["stars"] * 5 + ["coins"] * 9
_FIRST_LABELS_AT = 9
_LABELS_A_STEP = 60


class Step(NamedTuple):
    posts: int
    topic: str
    accuracy: float
    labels: int
    decisions: list[Decision]


async def play(feed: Path, settings: Settings, home: Path) -> AsyncIterator[Step]:
    """It runs on the starter in `home`, and touches neither the user's registry nor their store."""
    own = {
        "home": home,
        "registry": None,
        "budget": BudgetSettings(),
        "trainer": TrainerSettings(),
        "evidence": EvidenceSettings(per_second=1e6),
    }
    phrases, draw = tomllib.loads(feed.read_text("utf-8")), random.Random(0)
    async with rehearse(settings.model_copy(update=own)) as rehearsal:
        promoted = False
        for step, topic in enumerate(_TOPICS):
            ids = range(step * POSTS_A_STEP, (step + 1) * POSTS_A_STEP)
            truth = {number: "fake" if draw.random() < 0.4 else "real" for number in ids}
            verdicts = await rehearsal.post(
                {
                    "id": number,
                    "domain": "entertainment",
                    "text": write(phrases[topic], label, draw),
                }
                for number, label in truth.items()
            )
            calls = ["fake" if (verdict.score or 0) >= 0.5 else "real" for verdict in verdicts]
            right = sum(call == label for call, label in zip(calls, truth.values(), strict=True))
            labelled = ids[:_LABELS_A_STEP] if step >= _FIRST_LABELS_AT and not promoted else ()
            decisions = rehearsal.learn([Label(post_id=n, label=truth[n]) for n in labelled])
            promoted |= any(decision.action == "promote" for decision in decisions)
            yield Step(ids.stop, topic, right / POSTS_A_STEP, len(labelled), decisions)


def write(topic: dict[str, Any], label: str, draw: random.Random) -> str:
    a, b = draw.sample(topic["names"], 2)
    return "".join(
        draw.choice(part).format(a=a, b=b, n=draw.randint(2, 9)) for part in topic[label]
    )
