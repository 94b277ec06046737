"""Structured logs on standard error: readable at a terminal, JSON lines elsewhere, with priorities under journald."""

import logging
import os
import sys

import structlog
from structlog.typing import EventDict, Processor, WrappedLogger

_PRIORITIES = {"debug": 7, "info": 6, "warning": 4, "error": 3, "critical": 2}
_json = structlog.processors.JSONRenderer()


def _for_journald(logger: WrappedLogger, method: str, event: EventDict) -> str:
    return f"<{_PRIORITIES[event['level']]}>{_json(logger, method, event)!s}"


def _stderr_is_journald() -> bool:
    journal = os.environ.get("JOURNAL_STREAM")
    return bool(journal) and journal == f"{os.fstat(2).st_dev}:{os.fstat(2).st_ino}"


def configure_logs() -> None:
    """Set up structlog. No renderer shows a traceback's local variables, which could hold readings."""
    renderers: list[Processor]
    if _stderr_is_journald():
        renderers = [_for_journald]
    elif sys.stderr.isatty():
        console = structlog.dev.ConsoleRenderer(repr_native_str=True, exception_formatter=structlog.dev.plain_traceback)
        renderers = [structlog.processors.TimeStamper("%H:%M:%S", utc=False), console]
    else:
        renderers = [structlog.processors.TimeStamper("iso"), _json]
    structlog.configure(
        processors=[structlog.processors.add_log_level, *renderers],
        wrapper_class=structlog.make_filtering_bound_logger(logging.INFO),
        logger_factory=lambda: structlog.WriteLogger(sys.stderr),
    )
