-- What a listing shows of each session. It changes only with the configuration.
CREATE TABLE sessions (
    num         INTEGER PRIMARY KEY CHECK (num < 2147483648),
    id          TEXT NOT NULL UNIQUE,
    incarnation INTEGER NOT NULL,
    origin      BLOB NOT NULL,
    parent      TEXT,
    listing     TEXT NOT NULL
) STRICT;
CREATE INDEX sessions_by_origin ON sessions (origin);
CREATE INDEX sessions_by_parent ON sessions (parent) WHERE parent IS NOT NULL;

CREATE TABLE labels (
    key     TEXT NOT NULL,
    value   TEXT NOT NULL,
    session INTEGER NOT NULL,
    PRIMARY KEY (key, value, session)
) STRICT, WITHOUT ROWID;
CREATE INDEX labels_by_session ON labels (session);

-- Every append rewrites one row here, so the table is narrow and has no index.
CREATE TABLE heads (
    session        INTEGER PRIMARY KEY,
    seq            INTEGER NOT NULL,
    fingerprint    INTEGER NOT NULL,
    updated        INTEGER NOT NULL,
    reserved_by    INTEGER,
    reserved_until REAL,
    staged_oldest  INTEGER,
    staged_newest  INTEGER,
    head           BLOB NOT NULL
) STRICT;

-- `position` is `session << 32 | seq` of the block's last event. That keeps a session's blocks
-- together and in order, with no index to write.
CREATE TABLE blocks (
    position INTEGER PRIMARY KEY,
    bytes    BLOB NOT NULL
) STRICT;

-- The newest small blocks of busy sessions, in the order of their arrival. A row counts only if its
-- `place` lies between `staged_oldest` and `staged_newest` of its session's head. Those rows follow
-- the session's rows in `blocks`, and `previous` leads from each to the one before.
CREATE TABLE staged (
    place    INTEGER PRIMARY KEY,
    session  INTEGER NOT NULL,
    last     INTEGER NOT NULL,
    previous INTEGER,
    bytes    BLOB NOT NULL
) STRICT;

CREATE TABLE append_keys (
    session INTEGER NOT NULL,
    digest  BLOB NOT NULL,
    seq     INTEGER NOT NULL,
    PRIMARY KEY (session, digest)
) STRICT, WITHOUT ROWID;

CREATE TABLE leases (
    session INTEGER PRIMARY KEY,
    holder  BLOB NOT NULL,
    expires REAL NOT NULL
) STRICT;
