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
    id CHAR(32) NOT NULL,
    target_id CHAR(32) NOT NULL,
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
    id CHAR(32) NOT NULL,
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
    id CHAR(32) NOT NULL,
    dependent_id CHAR(32) NOT NULL,
    precondition_id CHAR(32) NOT NULL,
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
    id CHAR(32) NOT NULL,
    goal_id CHAR(32) NOT NULL,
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
    id CHAR(32) NOT NULL,
    asset TEXT NOT NULL,
    consumer TEXT NOT NULL,
    epoch INTEGER NOT NULL,
    PRIMARY KEY (id)
);
CREATE INDEX clearway_subscriptions_asset ON clearway_subscriptions (asset);

CREATE TABLE clearway_events (
    id CHAR(32) NOT NULL,
    asset TEXT NOT NULL,
    partition_key TEXT,
    partition_id CHAR(32) NOT NULL,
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
    id CHAR(32) NOT NULL,
    partition_id CHAR(32) NOT NULL,
    PRIMARY KEY (id)
);
CREATE INDEX clearway_arrivals_partition ON clearway_arrivals (partition_id);

CREATE TABLE clearway_deliveries (
    id CHAR(32) NOT NULL,
    consumer TEXT NOT NULL,
    event_id CHAR(32),
    carried TEXT,
    producer_id CHAR(32),
    created_at BIGINT NOT NULL,
    PRIMARY KEY (id)
);
CREATE INDEX clearway_deliveries_consumer ON clearway_deliveries (consumer, created_at);
CREATE INDEX clearway_deliveries_event ON clearway_deliveries (event_id) WHERE event_id IS NOT NULL;

CREATE TABLE clearway_slots (
    id CHAR(32) NOT NULL,
    consumer TEXT NOT NULL,
    partition_key TEXT,
    version INTEGER NOT NULL,
    run_id CHAR(32) NOT NULL,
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
    id CHAR(32) NOT NULL,
    run_id CHAR(32) NOT NULL,
    slot_id CHAR(32) NOT NULL,
    event_id CHAR(32) NOT NULL,
    asset TEXT NOT NULL,
    upstream_key TEXT,
    version INTEGER NOT NULL,
    created_at BIGINT NOT NULL,
    PRIMARY KEY (id)
);
CREATE INDEX clearway_links_event ON clearway_links (event_id);
CREATE INDEX clearway_links_run ON clearway_links (run_id);

CREATE TABLE clearway_slot_marks (
    id CHAR(32) NOT NULL,
    slot_id CHAR(32) NOT NULL,
    consumer TEXT NOT NULL,
    reason VARCHAR(32) NOT NULL,
    carried TEXT,
    marked_at BIGINT NOT NULL,
    PRIMARY KEY (id)
);
CREATE INDEX clearway_slot_marks_consumer ON clearway_slot_marks (consumer, marked_at);
CREATE INDEX clearway_slot_marks_slot ON clearway_slot_marks (slot_id);

CREATE TABLE clearway_runs (
    id CHAR(32) NOT NULL,
    slot_id CHAR(32) NOT NULL,
    consumer TEXT NOT NULL,
    partition_key TEXT,
    partition_date BIGINT,
    goal_id CHAR(32) NOT NULL,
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
    id CHAR(32) NOT NULL,
    event_id CHAR(32) NOT NULL,
    consumer TEXT NOT NULL,
    slot_id CHAR(32),
    reason TEXT NOT NULL,
    created_at BIGINT NOT NULL,
    PRIMARY KEY (id)
);
CREATE INDEX clearway_rejections_event ON clearway_rejections (event_id);

CREATE TABLE clearway_waits (
    id CHAR(32) NOT NULL,
    asset TEXT NOT NULL,
    partition_key TEXT NOT NULL,
    wanted BOOLEAN NOT NULL,
    marked_at BIGINT NOT NULL,
    PRIMARY KEY (id)
);
CREATE INDEX clearway_waits_marked ON clearway_waits (marked_at);

CREATE TABLE clearway_producers (
    id CHAR(32) NOT NULL,
    goal_id CHAR(32) NOT NULL,
    asset TEXT NOT NULL,
    partition_key TEXT NOT NULL,
    partition_id CHAR(32) NOT NULL,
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

INSERT INTO clearway_mutexes (id) VALUES ('catalog'), ('waits');
INSERT INTO clearway_counters (id, total) VALUES ('replays', 0);
INSERT INTO clearway_meta (id, version) VALUES (1, 1);
