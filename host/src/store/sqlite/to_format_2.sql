-- Leads from format 1 to format 2, which also has more kinds of entry in the dedupe log.

CREATE TABLE slices (
    scope  TEXT NOT NULL,
    number INTEGER NOT NULL,
    sealed BLOB NOT NULL,
    PRIMARY KEY (scope, number)
) STRICT;

ALTER TABLE tasks ADD COLUMN is_refused INTEGER NOT NULL DEFAULT 0;
ALTER TABLE tasks ADD COLUMN unanswered_at INTEGER;

-- Dead letters count toward their source's backlog.
INSERT INTO backlogs
SELECT source, 0, sum(length(sealed) + length(reason)
    + coalesce(length(reply), 0) + coalesce(length(context), 0))
FROM dead_letters
GROUP BY source
ON CONFLICT (source, node) DO UPDATE SET bytes = backlogs.bytes + excluded.bytes;
