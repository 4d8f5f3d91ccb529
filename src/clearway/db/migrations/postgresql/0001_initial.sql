-- Clearway's tables. Times are microseconds since 1970, in UTC.

CREATE TABLE clearway_meta (
    id INTEGER NOT NULL,
    version INTEGER NOT NULL,
    clock_offset BIGINT DEFAULT 0 NOT NULL,
    PRIMARY KEY (id)
);

CREATE TABLE clearway_mutexes (
    id VARCHAR(32) NOT NULL,
    PRIMARY KEY (id)
);

CREATE TABLE clearway_counters (
    id VARCHAR(32) NOT NULL,
    total BIGINT NOT NULL,
    PRIMARY KEY (id)
);

CREATE TABLE clearway_idempotency_keys (
    id UUID NOT NULL,
    target_id UUID NOT NULL,
    PRIMARY KEY (id)
);

CREATE TABLE clearway_workers (
    id TEXT NOT NULL,
    host TEXT NOT NULL,
    pid INTEGER NOT NULL,
    queues TEXT,
    handlers TEXT NOT NULL,
    fingerprints TEXT NOT NULL,
    started_at BIGINT NOT NULL,
    expires_at BIGINT NOT NULL,
    PRIMARY KEY (id)
);

CREATE TABLE clearway_goals (
    id UUID NOT NULL,
    handler TEXT,
    queue TEXT NOT NULL,
    state VARCHAR(32) NOT NULL,
    deadline BIGINT NOT NULL,
    created_at BIGINT NOT NULL,
    precondition_date BIGINT,
    args TEXT,
    kwargs TEXT,
    outlets TEXT,
    metadata TEXT,
    idempotency_key TEXT,
    any_mode BOOLEAN DEFAULT false NOT NULL,
    proceeds BOOLEAN DEFAULT false NOT NULL,
    has_dependents BOOLEAN DEFAULT false NOT NULL,
    version INTEGER DEFAULT 1 NOT NULL,
    wake SMALLINT DEFAULT 0 NOT NULL,
    unchecked TEXT,
    marked_at BIGINT,
    leased BOOLEAN DEFAULT false NOT NULL,
    token BIGINT,
    worker TEXT,
    pid INTEGER,
    started_at BIGINT,
    duration BIGINT,
    attempts INTEGER DEFAULT 0 NOT NULL,
    earlier_attempts INTEGER DEFAULT 0 NOT NULL,
    failures INTEGER DEFAULT 0 NOT NULL,
    crashes INTEGER DEFAULT 0 NOT NULL,
    result TEXT,
    error TEXT,
    finished_at BIGINT,
    retained_at BIGINT,
    ready_at BIGINT,
    PRIMARY KEY (id)
);
CREATE INDEX clearway_goals_aside ON clearway_goals (state, queue, deadline, id) WHERE state NOT IN ('waiting_for_worker', 'running', 'achieved');
CREATE INDEX clearway_goals_dated ON clearway_goals (precondition_date) WHERE state = 'waiting_for_date';
CREATE INDEX clearway_goals_leased ON clearway_goals (worker) WHERE leased = true;
CREATE INDEX clearway_goals_marked ON clearway_goals (marked_at) WHERE marked_at IS NOT NULL;
CREATE INDEX clearway_goals_ready ON clearway_goals (queue, deadline, id) WHERE state = 'waiting_for_worker';
CREATE INDEX clearway_goals_retained ON clearway_goals (retained_at) WHERE retained_at IS NOT NULL;
CREATE INDEX clearway_goals_suspect ON clearway_goals (crashes) WHERE crashes > 0;

CREATE TABLE clearway_dependencies (
    id UUID NOT NULL,
    dependent_id UUID NOT NULL,
    precondition_id UUID NOT NULL,
    outcome VARCHAR(32) NOT NULL,
    version INTEGER NOT NULL,
    deadline BIGINT NOT NULL,
    marked_at BIGINT,
    PRIMARY KEY (id)
);
CREATE INDEX clearway_dependencies_down ON clearway_dependencies (precondition_id, version);
CREATE INDEX clearway_dependencies_marked ON clearway_dependencies (marked_at) WHERE marked_at IS NOT NULL;
CREATE INDEX clearway_dependencies_pair ON clearway_dependencies (dependent_id, precondition_id);
CREATE INDEX clearway_dependencies_up ON clearway_dependencies (dependent_id, outcome, deadline);

CREATE TABLE clearway_attempts (
    id UUID NOT NULL,
    goal_id UUID NOT NULL,
    number INTEGER NOT NULL,
    outcome VARCHAR(32) NOT NULL,
    worker TEXT NOT NULL,
    pid INTEGER NOT NULL,
    started_at BIGINT NOT NULL,
    duration BIGINT NOT NULL,
    message TEXT NOT NULL,
    traceback TEXT,
    PRIMARY KEY (id)
);
CREATE INDEX clearway_attempts_goal ON clearway_attempts (goal_id);

CREATE TABLE clearway_schedules (
    id TEXT NOT NULL,
    fingerprint VARCHAR(32) NOT NULL,
    position BIGINT NOT NULL,
    next_tick BIGINT NOT NULL,
    PRIMARY KEY (id)
);

CREATE TABLE clearway_consumers (
    id TEXT NOT NULL,
    active BOOLEAN NOT NULL,
    version INTEGER NOT NULL,
    fingerprint VARCHAR(32) NOT NULL,
    superseded TEXT NOT NULL,
    definition TEXT NOT NULL,
    PRIMARY KEY (id)
);

CREATE TABLE clearway_subscriptions (
    id UUID NOT NULL,
    asset TEXT NOT NULL,
    consumer TEXT NOT NULL,
    epoch INTEGER NOT NULL,
    PRIMARY KEY (id)
);
CREATE INDEX clearway_subscriptions_asset ON clearway_subscriptions (asset);

CREATE TABLE clearway_events (
    id UUID NOT NULL,
    asset TEXT NOT NULL,
    partition_key TEXT,
    partition_id UUID NOT NULL,
    partition_date BIGINT,
    extra TEXT,
    idempotency_key TEXT,
    created_at BIGINT NOT NULL,
    epoch INTEGER NOT NULL,
    announce BOOLEAN NOT NULL,
    marked_at BIGINT,
    retained_at BIGINT NOT NULL,
    PRIMARY KEY (id)
);
CREATE INDEX clearway_events_epoch ON clearway_events (asset, epoch, id);
CREATE INDEX clearway_events_marked ON clearway_events (marked_at) WHERE marked_at IS NOT NULL;
CREATE INDEX clearway_events_partition ON clearway_events (partition_id);
CREATE INDEX clearway_events_retained ON clearway_events (retained_at);

CREATE TABLE clearway_arrivals (
    id UUID NOT NULL,
    partition_id UUID NOT NULL,
    PRIMARY KEY (id)
);
CREATE INDEX clearway_arrivals_partition ON clearway_arrivals (partition_id);

CREATE TABLE clearway_deliveries (
    id UUID NOT NULL,
    consumer TEXT NOT NULL,
    event_id UUID,
    carried TEXT,
    producer_id UUID,
    created_at BIGINT NOT NULL,
    PRIMARY KEY (id)
);
CREATE INDEX clearway_deliveries_consumer ON clearway_deliveries (consumer, created_at);
CREATE INDEX clearway_deliveries_event ON clearway_deliveries (event_id) WHERE event_id IS NOT NULL;

CREATE TABLE clearway_slots (
    id UUID NOT NULL,
    consumer TEXT NOT NULL,
    partition_key TEXT,
    version INTEGER NOT NULL,
    run_id UUID NOT NULL,
    key_date BIGINT,
    event_date BIGINT,
    dates_conflict BOOLEAN DEFAULT false NOT NULL,
    backfill VARCHAR(32),
    wait_until BIGINT,
    held_at BIGINT,
    has_fired BOOLEAN DEFAULT false NOT NULL,
    inputs TEXT,
    PRIMARY KEY (id)
);
CREATE INDEX clearway_slots_held ON clearway_slots (held_at) WHERE held_at IS NOT NULL;
CREATE INDEX clearway_slots_key ON clearway_slots (consumer, partition_key);
CREATE INDEX clearway_slots_version ON clearway_slots (consumer, version);
CREATE INDEX clearway_slots_waiting ON clearway_slots (wait_until) WHERE wait_until IS NOT NULL;

CREATE TABLE clearway_links (
    id UUID NOT NULL,
    run_id UUID NOT NULL,
    slot_id UUID NOT NULL,
    event_id UUID NOT NULL,
    asset TEXT NOT NULL,
    upstream_key TEXT,
    version INTEGER NOT NULL,
    created_at BIGINT NOT NULL,
    PRIMARY KEY (id)
);
CREATE INDEX clearway_links_event ON clearway_links (event_id);
CREATE INDEX clearway_links_run ON clearway_links (run_id);

CREATE TABLE clearway_slot_marks (
    id UUID NOT NULL,
    slot_id UUID NOT NULL,
    consumer TEXT NOT NULL,
    reason VARCHAR(32) NOT NULL,
    carried TEXT,
    marked_at BIGINT NOT NULL,
    PRIMARY KEY (id)
);
CREATE INDEX clearway_slot_marks_consumer ON clearway_slot_marks (consumer, marked_at);
CREATE INDEX clearway_slot_marks_slot ON clearway_slot_marks (slot_id);

CREATE TABLE clearway_runs (
    id UUID NOT NULL,
    slot_id UUID NOT NULL,
    consumer TEXT NOT NULL,
    partition_key TEXT,
    partition_date BIGINT,
    goal_id UUID NOT NULL,
    inputs TEXT NOT NULL,
    missing TEXT NOT NULL,
    open BOOLEAN NOT NULL,
    fired_at BIGINT NOT NULL,
    retained_at BIGINT NOT NULL,
    PRIMARY KEY (id)
);
CREATE INDEX clearway_runs_fired ON clearway_runs (consumer, fired_at);
CREATE INDEX clearway_runs_goal ON clearway_runs (goal_id);
CREATE INDEX clearway_runs_retained ON clearway_runs (retained_at);
CREATE INDEX clearway_runs_slot ON clearway_runs (slot_id, open);

CREATE TABLE clearway_rejections (
    id UUID NOT NULL,
    event_id UUID NOT NULL,
    consumer TEXT NOT NULL,
    slot_id UUID,
    reason TEXT NOT NULL,
    created_at BIGINT NOT NULL,
    PRIMARY KEY (id)
);
CREATE INDEX clearway_rejections_event ON clearway_rejections (event_id);

CREATE TABLE clearway_waits (
    id UUID NOT NULL,
    asset TEXT NOT NULL,
    partition_key TEXT NOT NULL,
    wanted BOOLEAN NOT NULL,
    marked_at BIGINT NOT NULL,
    PRIMARY KEY (id)
);
CREATE INDEX clearway_waits_marked ON clearway_waits (marked_at);

CREATE TABLE clearway_producers (
    id UUID NOT NULL,
    goal_id UUID NOT NULL,
    asset TEXT NOT NULL,
    partition_key TEXT NOT NULL,
    partition_id UUID NOT NULL,
    depth INTEGER NOT NULL,
    source_asset TEXT,
    source_key TEXT,
    epoch INTEGER NOT NULL,
    marked_at BIGINT,
    retained_at BIGINT NOT NULL,
    PRIMARY KEY (id)
);
CREATE INDEX clearway_producers_epoch ON clearway_producers (asset, epoch);
CREATE INDEX clearway_producers_marked ON clearway_producers (marked_at) WHERE marked_at IS NOT NULL;
CREATE INDEX clearway_producers_partition ON clearway_producers (partition_id);
CREATE INDEX clearway_producers_retained ON clearway_producers (retained_at);

-- Wakes idle workers at commit, if one asks for that by holding this lock. Otherwise the shared
-- lock tells them that a transaction is open whose commit they will not hear of.
CREATE FUNCTION clearway_notify() RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    IF NOT pg_try_advisory_xact_lock_shared(7164212576699834746) THEN
        PERFORM pg_notify('clearway', '');
    END IF;
END
$$;

-- The fence at the end of a handler's own transaction. Returns whether the goal is marked.
CREATE FUNCTION clearway_achieve(goal uuid, fence bigint, took bigint, returned text, expected int)
RETURNS boolean LANGUAGE plpgsql SET enable_seqscan = off SET jit = off AS $$
DECLARE
    moment bigint;
    marked boolean;
BEGIN
    -- A deferred constraint may wait for another handler, and must not hold the goal meanwhile.
    SET CONSTRAINTS ALL IMMEDIATE;
    SELECT (extract(epoch FROM statement_timestamp()) * 1000000)::bigint + clock_offset
    INTO moment FROM clearway_meta WHERE id = 1 AND version = expected;
    UPDATE clearway_goals SET state = 'achieved', leased = false, version = version + 1,
        marked_at = coalesce(marked_at, CASE WHEN has_dependents THEN moment END),
        finished_at = moment, retained_at = moment, duration = took, result = returned,
        error = NULL, crashes = 0
    WHERE id = goal AND token = fence AND state = 'running' AND moment IS NOT NULL
    RETURNING marked_at IS NOT NULL INTO marked;
    IF NOT FOUND THEN
        RAISE 'the attempt at goal % has lost its lease', goal USING ERRCODE = 'CW001';
    ELSIF marked THEN
        PERFORM clearway_notify();
    END IF;
    RETURN marked;
END
$$;

-- Tells a few dependents in mode `all` that these goals are achieved, with SKIP LOCKED on every
-- row. It is a function because each statement needs a snapshot from after its locks were taken.
-- Returns whether every mark could be cleared.
CREATE FUNCTION clearway_wake(ids uuid[]) RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
    done record;
    link record;
    cleared int := 0;
    woke boolean := false;
BEGIN
    FOR done IN
        SELECT id, version, finished_at FROM clearway_goals
        WHERE id = ANY(ids) AND state = 'achieved' AND unchecked IS NULL
        FOR NO KEY UPDATE SKIP LOCKED
    LOOP
        FOR link IN
            SELECT id, dependent_id FROM clearway_dependencies
            WHERE precondition_id = done.id AND version < done.version
            ORDER BY version LIMIT 20 FOR NO KEY UPDATE SKIP LOCKED
        LOOP
            PERFORM FROM clearway_goals
            WHERE id = link.dependent_id AND state = 'waiting_for_preconditions'
                AND handler IS NOT NULL AND NOT any_mode
            FOR NO KEY UPDATE SKIP LOCKED;
            CONTINUE WHEN NOT FOUND;
            UPDATE clearway_dependencies
            SET outcome = 'achieved', version = done.version, marked_at = NULL WHERE id = link.id;
            PERFORM FROM clearway_dependencies
            WHERE dependent_id = link.dependent_id AND outcome = 'open' ORDER BY deadline LIMIT 1;
            CONTINUE WHEN FOUND;
            UPDATE clearway_goals SET state = 'waiting_for_worker', ready_at = done.finished_at
            WHERE id = link.dependent_id;
            woke := true;
        END LOOP;
        PERFORM FROM clearway_dependencies
        WHERE precondition_id = done.id AND version < done.version ORDER BY version LIMIT 1;
        CONTINUE WHEN FOUND;
        UPDATE clearway_goals SET marked_at = NULL WHERE id = done.id;
        cleared := cleared + 1;
    END LOOP;
    IF woke THEN
        PERFORM clearway_notify();
    END IF;
    RETURN cleared = cardinality(ids);
END
$$;

INSERT INTO clearway_mutexes (id) VALUES ('catalog'), ('waits');
INSERT INTO clearway_counters (id, total) VALUES ('replays', 0);
INSERT INTO clearway_meta (id, version) VALUES (1, 1);
