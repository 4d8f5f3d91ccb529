"""Running handlers: one attempt, the threads and event loop of a process, and the supervisor."""
