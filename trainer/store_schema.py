"""The tables of the example store. Times are microseconds since 1970."""

from datetime import UTC, datetime, timedelta
from enum import IntEnum

FORMAT = 1
PAGE_BYTES = 1024
# SQLite wipes the pages that it frees, but leaves stale copies of small rows as it rebalances a
# table. Behind a page of zeros, content lies on overflow pages, which are never copied.
_PADDING = f"padding BLOB NOT NULL DEFAULT (zeroblob({PAGE_BYTES}))"
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
MICROSECOND = timedelta(microseconds=1)
DAY = timedelta(days=1) // MICROSECOND


class Tier(IntEnum):
    """In a full store, verdicts go in this order."""

    ALLOWED = 0
    REVIEWED_OR_EDITED = 1
    LABELLED = 2


def to_micros(time: datetime) -> int:
    return ((time if time.tzinfo else time.replace(tzinfo=UTC)) - _EPOCH) // MICROSECOND


def from_micros(micros: int) -> datetime:
    return _EPOCH + micros * MICROSECOND


SCHEMA = f"""
CREATE TABLE memory (name TEXT PRIMARY KEY, value TEXT NOT NULL);

CREATE TABLE counters (verdicts, received_at, traffic_after, removed, scrubbed);
INSERT INTO counters VALUES (0, 0, 0, 0, 0);

-- A version has a row for each time it was scored, since an edit can be undone.
CREATE TABLE verdicts (
    id INTEGER PRIMARY KEY AUTOINCREMENT, post TEXT, version TEXT, scored_at, arrived_at, tier,
    domain, patch, release, language, score, review, review_probability, group_hash, eligible,
    repeated DEFAULT 0,
    UNIQUE (post, version, scored_at)
);
CREATE INDEX verdicts_by_age ON verdicts (tier, arrived_at);

CREATE TABLE reviews (day, domain, review, sent, PRIMARY KEY (day, domain, review));

CREATE TRIGGER verdict_added AFTER INSERT ON verdicts BEGIN
    UPDATE counters SET verdicts = verdicts + 1 WHERE new.score NOTNULL AND NOT new.repeated;
END;
CREATE TRIGGER review_added AFTER INSERT ON verdicts WHEN new.review != '' AND NOT EXISTS (
    SELECT 1 FROM verdicts
    WHERE post = new.post AND version = new.version AND review = new.review AND id != new.id
) BEGIN
    INSERT INTO reviews VALUES (new.arrived_at / {DAY}, new.domain, new.review, 1)
    ON CONFLICT DO UPDATE SET sent = sent + 1;
END;
-- A post's versions go together, or a label for one could be joined to another.
CREATE TRIGGER edit_added AFTER INSERT ON verdicts
WHEN EXISTS (SELECT 1 FROM verdicts WHERE post = new.post AND id != new.id) BEGIN
    UPDATE verdicts SET tier = {Tier.REVIEWED_OR_EDITED}
    WHERE post = new.post AND +tier = {Tier.ALLOWED};
END;

-- Content from before `erased_at` is refused.
CREATE TABLE erasures (post TEXT PRIMARY KEY, erased_at, expires_at) WITHOUT ROWID;
CREATE INDEX erasures_by_age ON erasures (expires_at);

-- `version` is the verdict's id for evidence, and a digest for a post that a label carried.
CREATE TABLE contents (
    key INTEGER PRIMARY KEY AUTOINCREMENT, post TEXT, version TEXT, images, language, scored_at,
    arrived_at, labelled DEFAULT 0,
    UNIQUE (post, version, images)
);
CREATE INDEX unlabelled_by_age ON contents (arrived_at) WHERE NOT labelled;
CREATE TRIGGER content_removed AFTER DELETE ON contents BEGIN
    UPDATE counters SET removed = removed + 1;
END;

-- The text, and then each image.
CREATE TABLE parts (
    key INTEGER REFERENCES contents ON DELETE CASCADE, position, {_PADDING}, data BLOB,
    UNIQUE (key, position)
);
CREATE TABLE features (
    key INTEGER PRIMARY KEY REFERENCES contents ON DELETE CASCADE, trunks, {_PADDING}, data BLOB
);
CREATE TABLE samples (
    key INTEGER PRIMARY KEY REFERENCES contents ON DELETE CASCADE,
    domain, patch, release, score, group_id
);
CREATE INDEX samples_by_domain ON samples (domain);

CREATE TABLE labels (
    post TEXT, fingerprint, labelled_at, arrived_at, value, meaning, labeller, version, carried,
    domain, carried_domain,
    PRIMARY KEY (post, fingerprint)
) WITHOUT ROWID;
CREATE INDEX labels_by_meaning ON labels (meaning, value);

-- What became of each post's labels.
CREATE TABLE cases (
    post TEXT PRIMARY KEY, arrived_at, usable, waiting, withdrawn, erased
) WITHOUT ROWID;
CREATE INDEX unusable_by_age ON cases (arrived_at) WHERE NOT usable;

CREATE TABLE examples (
    key INTEGER PRIMARY KEY REFERENCES contents ON DELETE CASCADE, post TEXT, domain, is_fake,
    labeller, language, labelled_at, received_at, score, review_domain, review,
    review_probability
);
CREATE INDEX examples_by_post ON examples (post);
CREATE INDEX examples_by_domain ON examples (domain, received_at);
CREATE INDEX examples_by_age ON examples (received_at);

CREATE TABLE tallies (
    domain, review_domain, review, examples, received_at,
    PRIMARY KEY (domain, review_domain, review)
);
CREATE TRIGGER example_added AFTER INSERT ON examples BEGIN
    UPDATE contents SET labelled = 1 WHERE key = new.key;
    INSERT INTO tallies VALUES (new.domain, new.review_domain, new.review, 1, new.received_at)
    ON CONFLICT DO UPDATE
    SET examples = examples + 1, received_at = max(received_at, new.received_at);
END;
CREATE TRIGGER example_removed AFTER DELETE ON examples BEGIN
    UPDATE contents SET labelled = 0 WHERE key = old.key;
    UPDATE tallies SET examples = examples - 1
    WHERE (domain, review_domain, review) = (old.domain, old.review_domain, old.review);
END;

PRAGMA user_version = {FORMAT};
"""
