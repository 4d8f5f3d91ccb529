-- Clearway's tables. Times are microseconds since 1970, in UTC.

CREATE TABLE IF NOT EXISTS clearway_meta (
    id INTEGER NOT NULL,
    version INTEGER NOT NULL,
    clock_offset BIGINT NOT NULL DEFAULT 0,
    PRIMARY KEY (id)
) ENGINE=InnoDB;

CREATE TABLE IF NOT EXISTS clearway_mutexes (
    id VARCHAR(32) CHARACTER SET ascii COLLATE ascii_bin NOT NULL,
    PRIMARY KEY (id)
) ENGINE=InnoDB;

CREATE TABLE IF NOT EXISTS clearway_counters (
    id VARCHAR(32) CHARACTER SET ascii COLLATE ascii_bin NOT NULL,
    total BIGINT NOT NULL,
    PRIMARY KEY (id)
) ENGINE=InnoDB;

CREATE TABLE IF NOT EXISTS clearway_idempotency_keys (
    id CHAR(32) CHARACTER SET ascii COLLATE ascii_bin NOT NULL,
    target_id CHAR(32) CHARACTER SET ascii COLLATE ascii_bin NOT NULL,
    PRIMARY KEY (id)
) ENGINE=InnoDB;

CREATE TABLE IF NOT EXISTS clearway_workers (
    id VARBINARY(1000) NOT NULL,
    host VARBINARY(1000) NOT NULL,
    pid INTEGER NOT NULL,
    queues LONGTEXT CHARACTER SET utf8mb4 COLLATE utf8mb4_bin,
    handlers LONGTEXT CHARACTER SET utf8mb4 COLLATE utf8mb4_bin NOT NULL,
    fingerprints LONGTEXT CHARACTER SET utf8mb4 COLLATE utf8mb4_bin NOT NULL,
    started_at BIGINT NOT NULL,
    expires_at BIGINT NOT NULL,
    PRIMARY KEY (id)
) ENGINE=InnoDB;

CREATE TABLE IF NOT EXISTS clearway_goals (
    id CHAR(32) CHARACTER SET ascii COLLATE ascii_bin NOT NULL,
    handler VARBINARY(1000),
    queue VARBINARY(1000) NOT NULL,
    state VARCHAR(32) CHARACTER SET ascii COLLATE ascii_bin NOT NULL,
    deadline BIGINT NOT NULL,
    created_at BIGINT NOT NULL,
    precondition_date BIGINT,
    args LONGTEXT CHARACTER SET utf8mb4 COLLATE utf8mb4_bin,
    kwargs LONGTEXT CHARACTER SET utf8mb4 COLLATE utf8mb4_bin,
    outlets LONGTEXT CHARACTER SET utf8mb4 COLLATE utf8mb4_bin,
    metadata LONGTEXT CHARACTER SET utf8mb4 COLLATE utf8mb4_bin,
    idempotency_key VARBINARY(1000),
    any_mode BOOL NOT NULL DEFAULT false,
    proceeds BOOL NOT NULL DEFAULT false,
    has_dependents BOOL NOT NULL DEFAULT false,
    version INTEGER NOT NULL DEFAULT 1,
    wake SMALLINT NOT NULL DEFAULT 0,
    unchecked LONGTEXT CHARACTER SET utf8mb4 COLLATE utf8mb4_bin,
    marked_at BIGINT,
    leased BOOL NOT NULL DEFAULT false,
    token BIGINT,
    worker VARBINARY(1000),
    pid INTEGER,
    started_at BIGINT,
    duration BIGINT,
    attempts INTEGER NOT NULL DEFAULT 0,
    earlier_attempts INTEGER NOT NULL DEFAULT 0,
    failures INTEGER NOT NULL DEFAULT 0,
    crashes INTEGER NOT NULL DEFAULT 0,
    result LONGTEXT CHARACTER SET utf8mb4 COLLATE utf8mb4_bin,
    error LONGTEXT CHARACTER SET utf8mb4 COLLATE utf8mb4_bin,
    finished_at BIGINT,
    retained_at BIGINT,
    ready_at BIGINT,
    PRIMARY KEY (id),
    INDEX clearway_goals_dated (state, precondition_date),
    INDEX clearway_goals_leased (leased, worker),
    INDEX clearway_goals_marked (marked_at),
    INDEX clearway_goals_ready (state, queue, deadline, id),
    INDEX clearway_goals_retained (retained_at),
    INDEX clearway_goals_suspect (crashes)
) ENGINE=InnoDB;

CREATE TABLE IF NOT EXISTS clearway_dependencies (
    id CHAR(32) CHARACTER SET ascii COLLATE ascii_bin NOT NULL,
    dependent_id CHAR(32) CHARACTER SET ascii COLLATE ascii_bin NOT NULL,
    precondition_id CHAR(32) CHARACTER SET ascii COLLATE ascii_bin NOT NULL,
    outcome VARCHAR(32) CHARACTER SET ascii COLLATE ascii_bin NOT NULL,
    version INTEGER NOT NULL,
    deadline BIGINT NOT NULL,
    marked_at BIGINT,
    PRIMARY KEY (id),
    INDEX clearway_dependencies_down (precondition_id, version),
    INDEX clearway_dependencies_marked (marked_at),
    INDEX clearway_dependencies_pair (dependent_id, precondition_id),
    INDEX clearway_dependencies_up (dependent_id, outcome, deadline)
) ENGINE=InnoDB;

CREATE TABLE IF NOT EXISTS clearway_attempts (
    id CHAR(32) CHARACTER SET ascii COLLATE ascii_bin NOT NULL,
    goal_id CHAR(32) CHARACTER SET ascii COLLATE ascii_bin NOT NULL,
    number INTEGER NOT NULL,
    outcome VARCHAR(32) CHARACTER SET ascii COLLATE ascii_bin NOT NULL,
    worker VARBINARY(1000) NOT NULL,
    pid INTEGER NOT NULL,
    started_at BIGINT NOT NULL,
    duration BIGINT NOT NULL,
    message LONGTEXT CHARACTER SET utf8mb4 COLLATE utf8mb4_bin NOT NULL,
    traceback LONGTEXT CHARACTER SET utf8mb4 COLLATE utf8mb4_bin,
    PRIMARY KEY (id),
    INDEX clearway_attempts_goal (goal_id)
) ENGINE=InnoDB;

CREATE TABLE IF NOT EXISTS clearway_schedules (
    id VARBINARY(1000) NOT NULL,
    fingerprint VARCHAR(32) CHARACTER SET ascii COLLATE ascii_bin NOT NULL,
    position BIGINT NOT NULL,
    next_tick BIGINT NOT NULL,
    PRIMARY KEY (id)
) ENGINE=InnoDB;

CREATE TABLE IF NOT EXISTS clearway_consumers (
    id VARBINARY(1000) NOT NULL,
    active BOOL NOT NULL,
    version INTEGER NOT NULL,
    fingerprint VARCHAR(32) CHARACTER SET ascii COLLATE ascii_bin NOT NULL,
    superseded LONGTEXT CHARACTER SET utf8mb4 COLLATE utf8mb4_bin NOT NULL,
    definition LONGTEXT CHARACTER SET utf8mb4 COLLATE utf8mb4_bin NOT NULL,
    PRIMARY KEY (id)
) ENGINE=InnoDB;

CREATE TABLE IF NOT EXISTS clearway_subscriptions (
    id CHAR(32) CHARACTER SET ascii COLLATE ascii_bin NOT NULL,
    asset VARBINARY(1000) NOT NULL,
    consumer VARBINARY(1000) NOT NULL,
    epoch INTEGER NOT NULL,
    PRIMARY KEY (id),
    INDEX clearway_subscriptions_asset (asset)
) ENGINE=InnoDB;

CREATE TABLE IF NOT EXISTS clearway_events (
    id CHAR(32) CHARACTER SET ascii COLLATE ascii_bin NOT NULL,
    asset VARBINARY(1000) NOT NULL,
    partition_key VARBINARY(1000),
    partition_id CHAR(32) CHARACTER SET ascii COLLATE ascii_bin NOT NULL,
    partition_date BIGINT,
    extra LONGTEXT CHARACTER SET utf8mb4 COLLATE utf8mb4_bin,
    idempotency_key VARBINARY(1000),
    created_at BIGINT NOT NULL,
    epoch INTEGER NOT NULL,
    announce BOOL NOT NULL,
    marked_at BIGINT,
    retained_at BIGINT NOT NULL,
    PRIMARY KEY (id),
    INDEX clearway_events_epoch (asset, epoch, id),
    INDEX clearway_events_marked (marked_at),
    INDEX clearway_events_partition (partition_id),
    INDEX clearway_events_retained (retained_at)
) ENGINE=InnoDB;

CREATE TABLE IF NOT EXISTS clearway_arrivals (
    id CHAR(32) CHARACTER SET ascii COLLATE ascii_bin NOT NULL,
    partition_id CHAR(32) CHARACTER SET ascii COLLATE ascii_bin NOT NULL,
    PRIMARY KEY (id),
    INDEX clearway_arrivals_partition (partition_id)
) ENGINE=InnoDB;

CREATE TABLE IF NOT EXISTS clearway_deliveries (
    id CHAR(32) CHARACTER SET ascii COLLATE ascii_bin NOT NULL,
    consumer VARBINARY(1000) NOT NULL,
    event_id CHAR(32) CHARACTER SET ascii COLLATE ascii_bin,
    carried LONGTEXT CHARACTER SET utf8mb4 COLLATE utf8mb4_bin,
    producer_id CHAR(32) CHARACTER SET ascii COLLATE ascii_bin,
    created_at BIGINT NOT NULL,
    PRIMARY KEY (id),
    INDEX clearway_deliveries_consumer (consumer, created_at),
    INDEX clearway_deliveries_event (event_id)
) ENGINE=InnoDB;

CREATE TABLE IF NOT EXISTS clearway_slots (
    id CHAR(32) CHARACTER SET ascii COLLATE ascii_bin NOT NULL,
    consumer VARBINARY(1000) NOT NULL,
    partition_key VARBINARY(1000),
    version INTEGER NOT NULL,
    run_id CHAR(32) CHARACTER SET ascii COLLATE ascii_bin NOT NULL,
    key_date BIGINT,
    event_date BIGINT,
    dates_conflict BOOL NOT NULL DEFAULT false,
    backfill VARCHAR(32) CHARACTER SET ascii COLLATE ascii_bin,
    wait_until BIGINT,
    held_at BIGINT,
    has_fired BOOL NOT NULL DEFAULT false,
    inputs LONGTEXT CHARACTER SET utf8mb4 COLLATE utf8mb4_bin,
    PRIMARY KEY (id),
    INDEX clearway_slots_held (held_at),
    INDEX clearway_slots_key (consumer, partition_key),
    INDEX clearway_slots_version (consumer, version),
    INDEX clearway_slots_waiting (wait_until)
) ENGINE=InnoDB;

CREATE TABLE IF NOT EXISTS clearway_links (
    id CHAR(32) CHARACTER SET ascii COLLATE ascii_bin NOT NULL,
    run_id CHAR(32) CHARACTER SET ascii COLLATE ascii_bin NOT NULL,
    slot_id CHAR(32) CHARACTER SET ascii COLLATE ascii_bin NOT NULL,
    event_id CHAR(32) CHARACTER SET ascii COLLATE ascii_bin NOT NULL,
    asset VARBINARY(1000) NOT NULL,
    upstream_key VARBINARY(1000),
    version INTEGER NOT NULL,
    created_at BIGINT NOT NULL,
    PRIMARY KEY (id),
    INDEX clearway_links_event (event_id),
    INDEX clearway_links_run (run_id)
) ENGINE=InnoDB;

CREATE TABLE IF NOT EXISTS clearway_slot_marks (
    id CHAR(32) CHARACTER SET ascii COLLATE ascii_bin NOT NULL,
    slot_id CHAR(32) CHARACTER SET ascii COLLATE ascii_bin NOT NULL,
    consumer VARBINARY(1000) NOT NULL,
    reason VARCHAR(32) CHARACTER SET ascii COLLATE ascii_bin NOT NULL,
    carried LONGTEXT CHARACTER SET utf8mb4 COLLATE utf8mb4_bin,
    marked_at BIGINT NOT NULL,
    PRIMARY KEY (id),
    INDEX clearway_slot_marks_consumer (consumer, marked_at),
    INDEX clearway_slot_marks_slot (slot_id)
) ENGINE=InnoDB;

CREATE TABLE IF NOT EXISTS clearway_runs (
    id CHAR(32) CHARACTER SET ascii COLLATE ascii_bin NOT NULL,
    slot_id CHAR(32) CHARACTER SET ascii COLLATE ascii_bin NOT NULL,
    consumer VARBINARY(1000) NOT NULL,
    partition_key VARBINARY(1000),
    partition_date BIGINT,
    goal_id CHAR(32) CHARACTER SET ascii COLLATE ascii_bin NOT NULL,
    inputs LONGTEXT CHARACTER SET utf8mb4 COLLATE utf8mb4_bin NOT NULL,
    missing LONGTEXT CHARACTER SET utf8mb4 COLLATE utf8mb4_bin NOT NULL,
    open BOOL NOT NULL,
    fired_at BIGINT NOT NULL,
    retained_at BIGINT NOT NULL,
    PRIMARY KEY (id),
    INDEX clearway_runs_fired (consumer, fired_at),
    INDEX clearway_runs_goal (goal_id),
    INDEX clearway_runs_retained (retained_at),
    INDEX clearway_runs_slot (slot_id, open)
) ENGINE=InnoDB;

CREATE TABLE IF NOT EXISTS clearway_rejections (
    id CHAR(32) CHARACTER SET ascii COLLATE ascii_bin NOT NULL,
    event_id CHAR(32) CHARACTER SET ascii COLLATE ascii_bin NOT NULL,
    consumer VARBINARY(1000) NOT NULL,
    slot_id CHAR(32) CHARACTER SET ascii COLLATE ascii_bin,
    reason LONGTEXT CHARACTER SET utf8mb4 COLLATE utf8mb4_bin NOT NULL,
    created_at BIGINT NOT NULL,
    PRIMARY KEY (id),
    INDEX clearway_rejections_event (event_id)
) ENGINE=InnoDB;

CREATE TABLE IF NOT EXISTS clearway_waits (
    id CHAR(32) CHARACTER SET ascii COLLATE ascii_bin NOT NULL,
    asset VARBINARY(1000) NOT NULL,
    partition_key VARBINARY(1000) NOT NULL,
    wanted BOOL NOT NULL,
    marked_at BIGINT NOT NULL,
    PRIMARY KEY (id),
    INDEX clearway_waits_marked (marked_at)
) ENGINE=InnoDB;

CREATE TABLE IF NOT EXISTS clearway_producers (
    id CHAR(32) CHARACTER SET ascii COLLATE ascii_bin NOT NULL,
    goal_id CHAR(32) CHARACTER SET ascii COLLATE ascii_bin NOT NULL,
    asset VARBINARY(1000) NOT NULL,
    partition_key VARBINARY(1000) NOT NULL,
    partition_id CHAR(32) CHARACTER SET ascii COLLATE ascii_bin NOT NULL,
    depth INTEGER NOT NULL,
    source_asset VARBINARY(1000),
    source_key VARBINARY(1000),
    epoch INTEGER NOT NULL,
    marked_at BIGINT,
    retained_at BIGINT NOT NULL,
    PRIMARY KEY (id),
    INDEX clearway_producers_epoch (asset, epoch),
    INDEX clearway_producers_marked (marked_at),
    INDEX clearway_producers_partition (partition_id),
    INDEX clearway_producers_retained (retained_at)
) ENGINE=InnoDB;

INSERT IGNORE INTO clearway_mutexes (id) VALUES ('catalog'), ('waits');
INSERT IGNORE INTO clearway_counters (id, total) VALUES ('replays', 0);
INSERT INTO clearway_meta (id, version) VALUES (1, 1);
