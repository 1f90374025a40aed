-- For a store in another schema, that schema's name takes the place of the qualifier below.
-- Every key starts with the session, and every function touches only the sessions that it is given.

CREATE TABLE foldlog.foldlog_format (version integer NOT NULL);
INSERT INTO foldlog.foldlog_format VALUES (0);

-- Every append rewrites one row here. With room on its page and no index but the key, it stays there.
CREATE TABLE foldlog.heads (
    session        text COLLATE "C" PRIMARY KEY,
    incarnation    bigint NOT NULL,
    seq            bigint NOT NULL,
    fingerprint    bigint NOT NULL,
    updated        bigint NOT NULL,
    reserved_by    bigint,
    reserved_until timestamptz,
    leased_by      bytea,
    leased_until   timestamptz,
    followed_until timestamptz,
    head           bytea NOT NULL
) WITH (fillfactor = 50);

-- What a listing shows of each session. It changes only with the configuration.
CREATE TABLE foldlog.listings (
    session text COLLATE "C" PRIMARY KEY,
    origin  bytea NOT NULL,
    parent  text COLLATE "C",
    -- Each label is its key, a line feed and its value.
    labels  text[] NOT NULL,
    listing text NOT NULL
);
CREATE INDEX listings_by_origin ON foldlog.listings (origin);
CREATE INDEX listings_by_parent ON foldlog.listings (parent) WHERE parent IS NOT NULL;
CREATE INDEX listings_by_label ON foldlog.listings USING gin (labels);

CREATE TABLE foldlog.blocks (
    session text COLLATE "C" NOT NULL,
    last    bigint NOT NULL,
    bytes   bytea NOT NULL,
    PRIMARY KEY (session, last)
) WITH (toast_tuple_target = 8160);

CREATE TABLE foldlog.append_keys (
    session text COLLATE "C" NOT NULL,
    digest  bytea NOT NULL,
    seq     bigint NOT NULL,
    PRIMARY KEY (session, digest)
);

-- Blocks are compressed already, or soon replaced. Statistics would keep samples of erased text.
ALTER TABLE foldlog.blocks ALTER bytes SET STORAGE EXTERNAL, ALTER bytes SET STATISTICS 0;
ALTER TABLE foldlog.listings ALTER labels SET STATISTICS 0, ALTER listing SET STATISTICS 0;

-- Acknowledged means on disk, whatever the server's default. A stricter setting stays.
CREATE FUNCTION foldlog.require_sync() RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    IF current_setting('synchronous_commit') = 'off' THEN
        PERFORM set_config('synchronous_commit', 'on', true);
    END IF;
END $$;

-- Applies a group of writes, and tells for each whether its conditions held. Callers sort the writes
-- by session, so that groups lock heads in one order. Each array has one element for each write, or
-- holds the parts of all writes in a row: `*_ends` then says where each write's parts end.
--
-- Here and below, a cached plan must not depend on how small the tables were when it was made.
CREATE FUNCTION foldlog.commit_writes(
    sessions text[], incarnations bigint[], expected bigint[], expected_prints bigint[], writers bigint[],
    seqs bigint[], prints bigint[], times bigint[], new_heads bytea[],
    removal_ends integer[], removal_firsts bigint[], removal_lasts bigint[],
    block_ends integer[], block_lasts bigint[], block_bytes bytea[],
    key_ends integer[], key_digests bytea[], key_seqs bigint[],
    new_listings text[], origins bytea[], parents text[], label_ends integer[], new_labels text[]
) RETURNS boolean[] LANGUAGE plpgsql SET enable_seqscan = off AS $$
DECLARE
    held boolean[] := array_fill(false, ARRAY[cardinality(sessions)]);
    id text COLLATE "C";
    is_followed boolean;
BEGIN
    PERFORM foldlog.require_sync();
    <<writes>>
    FOR w IN 1 .. cardinality(sessions) LOOP
        id := sessions[w];
        -- Keys come only with a new head, so none can slip in between this look and the update.
        FOR k IN coalesce(key_ends[w - 1], 0) + 1 .. key_ends[w] LOOP
            PERFORM FROM foldlog.append_keys WHERE session = id AND digest = key_digests[k];
            CONTINUE writes WHEN FOUND;
        END LOOP;
        IF expected[w] = 0 THEN
            INSERT INTO foldlog.heads (session, incarnation, seq, fingerprint, updated, head)
            VALUES (id, incarnations[w], seqs[w], prints[w], times[w], new_heads[w])
            ON CONFLICT DO NOTHING RETURNING false INTO is_followed;
        ELSE
            UPDATE foldlog.heads
            SET seq = seqs[w], fingerprint = prints[w], updated = times[w], head = new_heads[w],
                reserved_by = NULL, reserved_until = NULL
            WHERE session = id AND incarnation = incarnations[w]
              AND seq = expected[w] AND fingerprint = expected_prints[w]
              AND (reserved_by IS NULL OR reserved_by = writers[w] OR reserved_until <= clock_timestamp())
            RETURNING followed_until > clock_timestamp() INTO is_followed;
        END IF;
        CONTINUE WHEN NOT FOUND;

        held[w] := true;
        FOR r IN coalesce(removal_ends[w - 1], 0) + 1 .. removal_ends[w] LOOP
            DELETE FROM foldlog.blocks
            WHERE session = id AND last BETWEEN removal_firsts[r] AND removal_lasts[r];
        END LOOP;
        FOR b IN coalesce(block_ends[w - 1], 0) + 1 .. block_ends[w] LOOP
            INSERT INTO foldlog.blocks VALUES (id, block_lasts[b], block_bytes[b]);
        END LOOP;
        FOR k IN coalesce(key_ends[w - 1], 0) + 1 .. key_ends[w] LOOP
            INSERT INTO foldlog.append_keys VALUES (id, key_digests[k], key_seqs[k]);
        END LOOP;
        IF new_listings[w] IS NOT NULL THEN
            INSERT INTO foldlog.listings
            VALUES (id, origins[w], parents[w],
                    new_labels[coalesce(label_ends[w - 1], 0) + 1 : label_ends[w]], new_listings[w])
            ON CONFLICT (session) DO UPDATE
            SET origin = excluded.origin, parent = excluded.parent,
                labels = excluded.labels, listing = excluded.listing;
        END IF;
        -- Commits that notify take turns across the whole server, so only followed sessions do.
        IF is_followed THEN
            PERFORM pg_notify('foldlog:changes', id);
        END IF;
    END LOOP;
    RETURN held;
END $$;

CREATE FUNCTION foldlog.read_head(id text)
RETURNS TABLE (incarnation bigint, seq bigint, fingerprint bigint, head bytea)
LANGUAGE plpgsql STABLE SET enable_seqscan = off AS $$
BEGIN
    RETURN QUERY SELECT h.incarnation, h.seq, h.fingerprint, h.head FROM foldlog.heads h WHERE session = id;
    IF NOT FOUND THEN
        PERFORM FROM foldlog.listings WHERE session = id;
        IF FOUND THEN
            RAISE data_corrupted USING MESSAGE = format('session %s has lost its head', id);
        END IF;
    END IF;
END $$;

-- Being stable, it sees one state throughout.
CREATE FUNCTION foldlog.read_blocks(id text, life bigint, first bigint, through bigint, max_bytes bigint)
RETURNS TABLE (last bigint, bytes bytea)
LANGUAGE plpgsql STABLE SET enable_seqscan = off SET enable_sort = off AS $$
BEGIN
    PERFORM FROM foldlog.heads WHERE session = id AND incarnation = life;
    IF NOT FOUND THEN
        RETURN;
    END IF;
    FOR last, bytes IN
        SELECT b.last, b.bytes FROM foldlog.blocks b WHERE session = id AND b.last >= first ORDER BY b.last
    LOOP
        RETURN NEXT;
        max_bytes := max_bytes - octet_length(bytes);
        EXIT WHEN last >= through OR max_bytes <= 0;
    END LOOP;
END $$;

-- Returns true if it has deleted the session, false if its head has moved, and null if there is none.
CREATE FUNCTION foldlog.delete_session(id text, life bigint, expected bigint) RETURNS boolean
LANGUAGE plpgsql SET enable_seqscan = off AS $$
DECLARE
    found_head foldlog.heads;
BEGIN
    PERFORM foldlog.require_sync();
    SELECT * INTO found_head FROM foldlog.heads WHERE session = id AND incarnation = life FOR UPDATE;
    IF NOT FOUND THEN
        RETURN NULL;
    ELSIF found_head.seq <> expected THEN
        RETURN false;
    END IF;
    DELETE FROM foldlog.blocks WHERE session = id;
    DELETE FROM foldlog.append_keys WHERE session = id;
    DELETE FROM foldlog.listings WHERE session = id;
    DELETE FROM foldlog.heads WHERE session = id;
    IF found_head.followed_until > clock_timestamp() THEN
        PERFORM pg_notify('foldlog:changes', id);
    END IF;
    RETURN true;
END $$;

-- Has writes to these sessions, which are sorted, announced for the next half minute at least. It
-- waits for a write that is under way, so each write is either announced or visible afterwards.
CREATE FUNCTION foldlog.follow(sessions text[]) RETURNS void LANGUAGE plpgsql SET enable_seqscan = off AS $$
DECLARE
    id text COLLATE "C";
BEGIN
    FOREACH id IN ARRAY sessions LOOP
        UPDATE foldlog.heads SET followed_until = clock_timestamp() + interval '60 seconds'
        WHERE session = id
          AND (followed_until IS NULL OR followed_until < clock_timestamp() + interval '30 seconds');
    END LOOP;
END $$;
