-- What only a shared store has. All times are the database's.

CREATE TABLE format (version BIGINT NOT NULL);

-- A node's id is its fencing token: a transaction writes only while it holds that row, and an id is
-- never given out again.
CREATE TABLE nodes (
    id      BIGINT GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    name    TEXT NOT NULL,
    offer   TEXT NOT NULL,               -- a digest of the work that its config has
    expires TIMESTAMPTZ NOT NULL
);

CREATE TABLE leases (
    work TEXT COLLATE "C" PRIMARY KEY,   -- a reader, or `poll:NAME`
    node BIGINT NOT NULL REFERENCES nodes ON DELETE CASCADE
);
CREATE INDEX leases_by_node ON leases (node);

-- A `rate_limit` of N has N turns, each of which is free again a window after its request.
CREATE TABLE rate_turns (
    name    TEXT COLLATE "C" NOT NULL,
    turn    BIGINT NOT NULL,
    free_at TIMESTAMPTZ NOT NULL,
    PRIMARY KEY (name, turn)
);
CREATE INDEX rate_turns_by_time ON rate_turns (name, free_at);

-- These live for moments, so compressing them would not pay.
ALTER TABLE batches ALTER sealed SET STORAGE EXTERNAL;
ALTER TABLE key_blocks ALTER sealed SET STORAGE EXTERNAL;
