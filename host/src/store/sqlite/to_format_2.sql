-- Leads from format 1 to format 2, which also has more kinds of entry in the dedupe log.

CREATE TABLE key_texts (
    id      INTEGER PRIMARY KEY,
    scope   TEXT NOT NULL,
    is_held INTEGER NOT NULL,
    sealed  BLOB NOT NULL
) STRICT;
CREATE INDEX key_texts_by_scope ON key_texts (scope, id);
CREATE INDEX held_key_texts ON key_texts (scope) WHERE is_held = 1;

CREATE TABLE revisits (
    scope   TEXT PRIMARY KEY,
    source  TEXT NOT NULL,
    phase   INTEGER NOT NULL,
    ran_at  INTEGER NOT NULL,
    context TEXT NOT NULL,
    sealed  BLOB NOT NULL
) STRICT;
CREATE INDEX revisits_by_phase ON revisits (source, phase);

CREATE TABLE state_changes (
    id     INTEGER PRIMARY KEY AUTOINCREMENT,
    source TEXT NOT NULL,
    json   TEXT NOT NULL
) STRICT;

CREATE TABLE slices (
    scope  TEXT NOT NULL,
    number INTEGER NOT NULL,
    sealed BLOB NOT NULL,
    PRIMARY KEY (scope, number)
) STRICT;

CREATE TABLE outcomes (
    reader       TEXT PRIMARY KEY,
    succeeded_at INTEGER,
    new_item_at  INTEGER,
    first_run_at INTEGER,
    failed_at    INTEGER,
    reason       TEXT,
    is_final     INTEGER NOT NULL
) STRICT;

CREATE TABLE held_deletions (
    scope  TEXT PRIMARY KEY,
    source TEXT NOT NULL,
    keys   INTEGER NOT NULL
) STRICT;

CREATE TABLE past_letters (
    id         INTEGER PRIMARY KEY,
    source     TEXT NOT NULL,
    reader     TEXT,
    key        BLOB NOT NULL,
    event      TEXT NOT NULL,
    read_at    TEXT NOT NULL,
    is_dropped INTEGER NOT NULL,
    reason     TEXT NOT NULL
) STRICT;

CREATE TABLE heartbeats (
    node INTEGER PRIMARY KEY,
    time INTEGER NOT NULL,
    json TEXT NOT NULL
) STRICT;

ALTER TABLE activity ADD COLUMN updates INTEGER NOT NULL DEFAULT 0;
ALTER TABLE activity ADD COLUMN deletions INTEGER NOT NULL DEFAULT 0;
ALTER TABLE tasks ADD COLUMN is_refused INTEGER NOT NULL DEFAULT 0;
ALTER TABLE tasks ADD COLUMN unanswered_at INTEGER;
ALTER TABLE tasks ADD COLUMN error TEXT;

-- Dead letters count toward their source's backlog.
INSERT INTO backlogs
SELECT source, 0, sum(length(sealed) + length(reason)
    + coalesce(length(reply), 0) + coalesce(length(context), 0))
FROM dead_letters
GROUP BY source
ON CONFLICT (source, node) DO UPDATE SET bytes = backlogs.bytes + excluded.bytes;
