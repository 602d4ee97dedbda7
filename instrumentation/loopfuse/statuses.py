"""The HTTP status behind an exception, wherever its client keeps it."""

from loopfuse_core.message import field

_REJECTED = (400, 422)


def status_of(error: BaseException) -> int | None:
    for each in (error, error.__cause__):
        response = field(each, "response")
        places = (
            field(each, "status_code"),
            field(each, "code"),
            field(response, "status_code"),
            field(field(response, "ResponseMetadata"), "HTTPStatusCode"),
        )
        for status in places:
            if isinstance(status, int) and 100 <= status < 600:
                return status
    return None


def is_rejection(error: BaseException) -> bool:
    """Whether the server found fault with the request itself."""
    return status_of(error) in _REJECTED
