"""Which languages a post claims, or appears, to be in."""

import re

import pycld2

_SAMPLE = 1000
_LATIN, _OTHER = re.compile("[A-Za-z]"), re.compile(r"[^\W\d\x00-\u036f]")
_RENAMED = {"iw": "he", "jw": "jv"}


def languages_of(text: str, declared: str | None) -> list[str]:
    """ISO 639-1 codes. Both count, since many clients declare the language of their menus."""
    if not text:
        return []
    return [code for code in (_code(declared or ""), _code(_detect(text))) if code]


def _detect(text: str) -> str:
    sample = text[:_SAMPLE]
    # A few words are too few to tell Latin-script languages apart, but enough to know a script.
    other_script = not sample.isascii() and len(_OTHER.findall(sample)) > len(
        _LATIN.findall(sample)
    )
    try:
        reliable, _, guesses = pycld2.detect(sample, isPlainText=True, bestEffort=other_script)
    except pycld2.error:  # It refuses Unicode's noncharacters.
        return ""
    return guesses[0][1] if reliable or other_script else ""


def _code(tag: str) -> str | None:
    primary = tag.strip().replace("_", "-").partition("-")[0].lower()
    # Longer codes are mostly ways to say "unknown", such as und and zxx.
    known = len(primary) == 2 and primary not in ("un", "xx")
    return _RENAMED.get(primary, primary) if known else None
