"""`spid` and `python -m spid`: takes charge of the signals before the slow imports."""

import signal
import sys

_INTERRUPTED = 130


def main() -> None:
    """Run the command line."""
    serves = sys.argv[1:2] in (["run"], ["demo"])
    if serves and sys.platform != "win32":
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGHUP])  # it waits there until the daemon can reload
    try:
        for stop in (signal.SIGTERM, signal.SIGINT):  # a shell starts background jobs with SIGINT ignored
            signal.signal(stop, signal.default_int_handler)
        try:
            from spid import cli
        except ModuleNotFoundError as error:
            sys.exit(f"spid: the commands need {error.name}; install spid with its dependencies, on Python 3.14")
        cli.main()
    except KeyboardInterrupt:
        sys.exit(0 if serves else _INTERRUPTED)


if __name__ == "__main__":
    main()
