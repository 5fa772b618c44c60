-- Format 1. Columns named `sealed` end in a checksum; see checksum.rs.

CREATE TABLE sources (
    name    TEXT PRIMARY KEY,
    backlog INTEGER NOT NULL DEFAULT 0,  -- bytes of its batches that some sink still awaits
    sealed  BLOB NOT NULL                -- SourceState, as JSON
) STRICT;

CREATE TABLE key_blocks (
    id     INTEGER PRIMARY KEY,
    source TEXT NOT NULL,
    sealed BLOB NOT NULL                 -- entries of the dedupe log
) STRICT;
CREATE INDEX key_blocks_by_source ON key_blocks (source, id);

-- The outbox. A batch is stored once, and is either held or queued for each of its sinks.
CREATE TABLE batches (
    id     INTEGER PRIMARY KEY,
    source TEXT NOT NULL,
    events INTEGER NOT NULL,
    sealed BLOB NOT NULL                 -- one event a line
) STRICT;

CREATE TABLE queue (
    id    INTEGER PRIMARY KEY AUTOINCREMENT,
    sink  TEXT NOT NULL,
    batch INTEGER NOT NULL
) STRICT;
CREATE INDEX queue_by_sink ON queue (sink, id);
CREATE INDEX queue_by_batch ON queue (batch);

-- Batches that wait for their poll's last page: an atomic poll's, and single events that are new
-- only if nothing else comes for their `key`.
CREATE TABLE held (
    batch  INTEGER PRIMARY KEY,
    source TEXT NOT NULL,
    key    BLOB
) STRICT;
CREATE INDEX held_by_source ON held (source, key);

CREATE TABLE sinks (
    name   TEXT PRIMARY KEY,
    sealed BLOB NOT NULL                 -- the sink's own checkpoint, as JSON
) STRICT;

CREATE TABLE dead_letters (
    id     INTEGER PRIMARY KEY AUTOINCREMENT,
    source TEXT NOT NULL,
    reason TEXT NOT NULL,
    sealed BLOB NOT NULL                 -- the event
) STRICT;

-- The pages of a `reverse` poll, until the last is in.
CREATE TABLE spool (
    id     INTEGER PRIMARY KEY,
    source TEXT NOT NULL,
    sealed BLOB NOT NULL                 -- its items, as JSON
) STRICT;
CREATE INDEX spool_by_source ON spool (source, id);

CREATE TABLE tokens (
    name   TEXT PRIMARY KEY,             -- a digest of the configured refresh token
    sealed BLOB NOT NULL                 -- the latest tokens, as JSON
) STRICT;
