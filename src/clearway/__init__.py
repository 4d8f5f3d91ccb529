"""Clearway: a workflow engine that lives in your application's own database."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

from clearway.errors import (
    ClearwayError,
    ConfigurationError,
    DatabaseUnavailableError,
    DefinitionError,
    GiveUp,
    GoalFailedError,
    GoalNotFoundError,
    GoalStateError,
    InvalidInputError,
    SchemaError,
    TransactionError,
    UnmappableKeyError,
    WaitTimeoutError,
)
from clearway.goals.model import (
    AllDone,
    Attempt,
    AttemptOutcome,
    Goal,
    GoalState,
    PreconditionFailureBehavior,
    PreconditionsMode,
    Retry,
    RetryMeLater,
    RetryMeLaterException,
)
from clearway.goals.plans import Plan

if TYPE_CHECKING:
    from clearway.app import App
    from clearway.goals.checking import Problem
    from clearway.goals.why import Cause, Explanation
    from clearway.handlers import Handler
    from clearway.worker.context import Context

# These bring SQLAlchemy with them, which `clearway --help` has no need of.
_ON_FIRST_USE = {
    "App": "clearway.app",
    "Cause": "clearway.goals.why",
    "Context": "clearway.worker.context",
    "Explanation": "clearway.goals.why",
    "Handler": "clearway.handlers",
    "Problem": "clearway.goals.checking",
}

__all__ = [
    "AllDone",
    "App",
    "Attempt",
    "AttemptOutcome",
    "Cause",
    "ClearwayError",
    "ConfigurationError",
    "Context",
    "DatabaseUnavailableError",
    "DefinitionError",
    "Explanation",
    "GiveUp",
    "Goal",
    "GoalFailedError",
    "GoalNotFoundError",
    "GoalState",
    "GoalStateError",
    "Handler",
    "InvalidInputError",
    "Plan",
    "PreconditionFailureBehavior",
    "PreconditionsMode",
    "Problem",
    "Retry",
    "RetryMeLater",
    "RetryMeLaterException",
    "SchemaError",
    "TransactionError",
    "UnmappableKeyError",
    "WaitTimeoutError",
]

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name not in _ON_FIRST_USE:
            raise AttributeError(f"module 'clearway' has no attribute {name!r}")
        return getattr(importlib.import_module(_ON_FIRST_USE[name]), name)
