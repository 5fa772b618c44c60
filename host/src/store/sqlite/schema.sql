-- The tables in SQLite, in format 2. ../postgres/schema.sql has the same tables and columns, so
-- change the two together, and add a migration for each (see ../migrations.rs).
--
-- Some columns recur:
--   scope   The owner of a watermark and keys: a source's name, or in a chain `NAME/…` for each
--           parent key.
--   reader  A consumer: a sink's name, or `source:NAME` for a source with `for_each`.
--   lane    An ordering key.
--   sealed  Bytes that end in a checksum; see ../checksum.rs.

CREATE TABLE scopes (
    scope  TEXT PRIMARY KEY,
    sealed BLOB NOT NULL                 -- SourceState, as JSON
) STRICT;

CREATE TABLE key_blocks (
    id     INTEGER PRIMARY KEY,
    scope  TEXT NOT NULL,
    sealed BLOB NOT NULL                 -- entries of the dedupe log
) STRICT;
CREATE INDEX key_blocks_by_scope ON key_blocks (scope, id);

-- The text of each key, for a source that has to name the keys that are gone.
CREATE TABLE key_texts (
    id      INTEGER PRIMARY KEY,
    scope   TEXT NOT NULL,
    is_held INTEGER NOT NULL,            -- until its poll ends
    sealed  BLOB NOT NULL                -- KeyTexts
) STRICT;
CREATE INDEX key_texts_by_scope ON key_texts (scope, id);
CREATE INDEX held_key_texts ON key_texts (scope) WHERE is_held = 1;

-- The last event of each parent key, for which a source with `revisit` runs again and again.
CREATE TABLE revisits (
    scope   TEXT PRIMARY KEY,
    source  TEXT NOT NULL,               -- the one with `revisit`
    phase   INTEGER NOT NULL,            -- its place in each round; see ../revisits.rs
    ran_at  INTEGER NOT NULL,            -- Unix milliseconds
    context TEXT NOT NULL,
    sealed  BLOB NOT NULL                -- the event
) STRICT;
CREATE INDEX revisits_by_phase ON revisits (source, phase);

-- The operator's commands that the process which runs their source has yet to carry out.
CREATE TABLE state_changes (
    id     INTEGER PRIMARY KEY AUTOINCREMENT,
    source TEXT NOT NULL,
    json   TEXT NOT NULL                 -- a StateChange
) STRICT;

-- The items of a large page, until they have become events.
CREATE TABLE slices (
    scope  TEXT NOT NULL,
    number INTEGER NOT NULL,
    sealed BLOB NOT NULL,                -- a Slice
    PRIMARY KEY (scope, number)
) STRICT;

-- The pages of a `reverse` poll, until the last is in.
CREATE TABLE spool (
    id     INTEGER PRIMARY KEY,
    scope  TEXT NOT NULL,
    sealed BLOB NOT NULL                 -- a SpooledPage; see ../spool.rs
) STRICT;
CREATE INDEX spool_by_scope ON spool (scope, id);

-- The outbox. A batch is stored once, and is either held or queued for each of its consumers.
CREATE TABLE batches (
    id      INTEGER PRIMARY KEY,
    source  TEXT NOT NULL,
    events  INTEGER NOT NULL,
    context TEXT,                        -- an EventContext, as JSON
    sealed  BLOB NOT NULL                -- one event a line
) STRICT;

CREATE TABLE queue (
    id     INTEGER PRIMARY KEY AUTOINCREMENT,
    reader TEXT NOT NULL,
    batch  INTEGER NOT NULL
) STRICT;
CREATE INDEX queue_by_reader ON queue (reader, id);
CREATE INDEX queue_by_batch ON queue (batch);

-- Batches that wait for their poll's last page or for `poller complete`, and single events that are
-- new only if nothing else comes for their `key`.
CREATE TABLE held (
    batch INTEGER PRIMARY KEY,
    scope TEXT NOT NULL,
    key   BLOB
) STRICT;
CREATE INDEX held_by_scope ON held (scope, key);

-- A consumer that settles events one by one splits its next batch into tasks when it needs more.
CREATE TABLE tasks (
    id        INTEGER PRIMARY KEY AUTOINCREMENT,
    reader    TEXT NOT NULL,
    source    TEXT NOT NULL,
    lane      TEXT,                      -- tasks of one lane go one at a time
    position  INTEGER,                   -- its first id, if it has been a dead letter
    due       INTEGER,                   -- Unix milliseconds; NULL behind another in its lane
    failures  INTEGER NOT NULL DEFAULT 0,
    first_try INTEGER,
    not_before INTEGER NOT NULL DEFAULT 0,
    put_off   INTEGER,                   -- when `due` and `not_before` were set
    context   INTEGER,
    sealed    BLOB NOT NULL,             -- the event
    is_refused INTEGER NOT NULL DEFAULT 0, -- while its endpoint refused everything
    unanswered_at INTEGER,               -- when a try last got no answer
    error     TEXT                       -- why a try last failed
) STRICT;
CREATE INDEX tasks_by_due ON tasks (reader, due, id, failures);
CREATE INDEX tasks_by_lane ON tasks (reader, lane, id) WHERE lane IS NOT NULL;
CREATE INDEX tasks_by_put_off ON tasks (reader, put_off) WHERE put_off IS NOT NULL;
CREATE INDEX tasks_by_context ON tasks (context) WHERE context IS NOT NULL;

-- The context of a batch that has been split. It holds ancestors' data, so it can be large.
CREATE TABLE contexts (
    id   INTEGER PRIMARY KEY,
    json TEXT NOT NULL
) STRICT;

-- The bytes of a source's queued batches, tasks and dead letters are the sum of its rows. Each node
-- writes its own.
CREATE TABLE backlogs (
    source TEXT NOT NULL,
    node   INTEGER NOT NULL,
    bytes  INTEGER NOT NULL,
    PRIMARY KEY (source, node)
) STRICT;

-- A row `NAME running` says that the HTTP sink NAME has started and has not stopped cleanly. A row
-- `NAME revisits` says how far the source NAME has come in its round of revisits. A row
-- `NAME objects` has the objects that the sink NAME has closed last; see ../objects.rs.
CREATE TABLE checkpoints (
    reader TEXT PRIMARY KEY,
    sealed BLOB NOT NULL                 -- the sink's own, as JSON
) STRICT;

CREATE TABLE dead_letters (
    id       INTEGER PRIMARY KEY AUTOINCREMENT,
    source   TEXT NOT NULL,
    reader   TEXT,                       -- NULL for an item that a hook failed on
    lane     TEXT,                       -- for such an item, its key as a JSON string
    position INTEGER,
    is_stale INTEGER NOT NULL DEFAULT 0, -- a later task of its lane has been done
    time     TEXT NOT NULL,
    reason   TEXT NOT NULL,
    reply    TEXT,
    context  TEXT,
    sealed   BLOB NOT NULL               -- the event
) STRICT;
CREATE INDEX dead_letters_by_lane ON dead_letters (reader, lane) WHERE lane IS NOT NULL;

CREATE TABLE tokens (
    name   TEXT PRIMARY KEY,             -- a digest of the configured refresh token
    sealed BLOB NOT NULL                 -- the latest tokens, as JSON
) STRICT;

-- What an operator has asked of a source.
CREATE TABLE controls (
    source     TEXT PRIMARY KEY,
    is_paused  INTEGER NOT NULL DEFAULT 0,
    wants_poll INTEGER NOT NULL DEFAULT 0  -- the random id of a request for a poll, or 0
) STRICT;

-- For the web page: each source's last few polls, and its items and errors in the last hour.
CREATE TABLE polls (
    id       INTEGER PRIMARY KEY,
    source   TEXT NOT NULL,
    is_quiet INTEGER NOT NULL,
    json     TEXT NOT NULL
) STRICT;
CREATE INDEX polls_by_source ON polls (source, is_quiet, id);

CREATE TABLE activity (
    source    TEXT NOT NULL,             -- or `/NODE`, for all that a node has polled
    minute    INTEGER NOT NULL,          -- since 1970
    items     INTEGER NOT NULL,
    errors    INTEGER NOT NULL,
    updates   INTEGER NOT NULL DEFAULT 0,
    deletions INTEGER NOT NULL DEFAULT 0,
    PRIMARY KEY (source, minute)
) STRICT;

-- How the last tries of each consumer have gone.
CREATE TABLE outcomes (
    reader       TEXT PRIMARY KEY,
    succeeded_at INTEGER,                -- Unix milliseconds; only for a chain
    new_item_at  INTEGER,                -- likewise, when a run last gave an event
    first_run_at INTEGER,                -- likewise, when the first run on record began
    failed_at    INTEGER,                -- NULL if an event has got through since
    reason       TEXT,
    is_final     INTEGER NOT NULL        -- the event became a dead letter
) STRICT;

-- The scopes of chains in which `max_deletes` holds deletions back. This spares reading them all.
CREATE TABLE held_deletions (
    scope  TEXT PRIMARY KEY,
    source TEXT NOT NULL,
    keys   INTEGER NOT NULL
) STRICT;

-- Dead letters that have left no other trace; see ../past_letters.rs.
CREATE TABLE past_letters (
    id         INTEGER PRIMARY KEY,
    source     TEXT NOT NULL,
    reader     TEXT,
    key        BLOB NOT NULL,            -- a KeyDigest; empty if the event has no key
    event      TEXT NOT NULL,            -- its id
    read_at    TEXT NOT NULL,
    is_dropped INTEGER NOT NULL,         -- otherwise it was retried
    reason     TEXT NOT NULL
) STRICT;

-- What the running process has last said of its work. It removes its row as it stops.
CREATE TABLE heartbeats (
    node INTEGER PRIMARY KEY,            -- always 0
    time INTEGER NOT NULL,               -- Unix milliseconds, by the database's clock
    json TEXT NOT NULL                   -- a Heartbeat
) STRICT;
