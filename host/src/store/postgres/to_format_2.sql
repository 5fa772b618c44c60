-- Leads from format 1 to format 2, which also has more kinds of entry in the dedupe log.

CREATE TABLE slices (
    scope  TEXT COLLATE "C" NOT NULL,
    number BIGINT NOT NULL,
    sealed BYTEA NOT NULL,
    PRIMARY KEY (scope, number)
);

ALTER TABLE tasks ADD COLUMN is_refused BIGINT NOT NULL DEFAULT 0;
ALTER TABLE tasks ADD COLUMN unanswered_at BIGINT;

-- Dead letters count toward their source's backlog.
INSERT INTO backlogs
SELECT source, 0, sum(length(sealed) + length(reason)
    + coalesce(length(reply), 0) + coalesce(length(context), 0))
FROM dead_letters
GROUP BY source
ON CONFLICT (source, node) DO UPDATE SET bytes = backlogs.bytes + excluded.bytes;
