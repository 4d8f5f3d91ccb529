"""Every limit that a user can meet. docs/limits.md states them, and a test holds it to these.

The sizes are chosen so that any one row fits MariaDB's default `max_allowed_packet` of 16 MiB,
also when escaping doubles its text.
"""

from datetime import timedelta

_MIB = 1024 * 1024

# Values
MAX_NAME_LENGTH = 250
MAX_JSON_BYTES = 4 * _MIB
"""Of a result, of `extra`, and of a goal's `args` and `kwargs` together."""
MAX_METADATA_BYTES = 1 * _MIB
MAX_JSON_DEPTH = 100
MAX_INTEGER_DIGITS = 4_000
"""Python itself refuses to read one of more than 4,300."""

# Goals
MAX_PRECONDITIONS = 200_000
MAX_OUTLETS = 10_000
MAX_OUTLET_BYTES = 2 * _MIB

# Batches
MAX_BATCH = 500_000
MAX_BATCH_BYTES = 128 * _MIB
PRECONDITION_BYTES = 128
"""What a precondition, or an outlet besides its JSON, counts for in a batch."""
MAX_FILE_BYTES = 128 * _MIB

# Assets
MAX_CONSUMER_ASSETS = 200
"""In a condition, which is walked by recursion, and again among a consumer's outlets."""
MAX_DEFINITION_BYTES = 7 * _MIB
MAX_FAN_OUT = 100_000
MAX_WINDOW_SIZE = 100_000
MAX_BACKFILL = 100_000

# Settings
MAX_DURATION = timedelta(days=365_000)
MAX_LEASE_TIMEOUT = timedelta(days=1)
"""It is also how long the engine waits for the database, whose own settings end at 24 days."""

# HTTP
MAX_BODY_BYTES = 8 * _MIB
MAX_HTTP_EVENTS = 10_000
MAX_PAGE = 1_000
MAX_HTTP_DURATION = timedelta(days=3_653)
"""A larger number of seconds is most likely a Unix time."""

# How much is kept. Nothing is refused for these.
MAX_MESSAGE = 2_000
MAX_TRACEBACK = 20_000
MAX_INPUTS = 10_000
"""For each asset and key of a consumer. A rollup remembers `MAX_WINDOW_SIZE` instead."""
MAX_INPUT_BYTES = 11 * _MIB
MAX_MISSING_BYTES = 4 * _MIB
MAX_DEADLINE_HOPS = 100
"""How many consumers a deadline flows through. It also ends the walk round a loop of assets."""
