"""A fault of ours never fails the app's call."""

import logging
from collections.abc import Callable
from functools import wraps

logger = logging.getLogger("loopfuse")

_MAX_TOPICS = 1000
_said: set[object] = set()


def contained[**P, R](function: Callable[P, R]) -> Callable[P, R | None]:
    """Return None in place of raising. Everything that an adapter calls is wrapped in this."""

    @wraps(function)
    def wrapper(*args: P.args, **kwargs: P.kwargs) -> R | None:
        try:
            return function(*args, **kwargs)
        except Exception as error:
            report(function.__qualname__, error)
            return None

    return wrapper


def attempt[**P, R](function: Callable[P, R], *args: P.args, **kwargs: P.kwargs) -> R | None:
    """`contained`, for one call."""
    try:
        return function(*args, **kwargs)
    except Exception as error:
        report(getattr(function, "__qualname__", "a hook"), error)
        return None


def report(place: str, error: Exception) -> None:
    import traceback

    # The exception's own text may quote a prompt, and logs leave the process.
    frames = "".join(traceback.format_tb(error.__traceback__))
    message = "%s in %s; the app's call is not affected\n%s"
    warn_once((place, type(error)), message, type(error).__name__, place, frames)


def warn_once(topic: object, message: str, *arguments: object) -> None:
    if topic not in _said and len(_said) < _MAX_TOPICS:
        _said.add(topic)
        logger.warning("loopfuse: " + message, *arguments)
