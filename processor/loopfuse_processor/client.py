"""The API from outside, for the commands that ask a running processor."""

from typing import Any

import httpx
import msgspec

from loopfuse_core.host import load_keys
from loopfuse_processor.records import IncidentPage, Outcome, SessionPage, Status
from loopfuse_processor.settings import api_token

TIMEOUT_S = 15


class ApiError(Exception):
    """The message is for the operator. `status` is None if no processor answered."""

    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status


class Client:
    def __init__(self, url: str) -> None:
        self.url = (url if "://" in url else f"http://{url}").rstrip("/")
        self._headers = {"Authorization": f"Bearer {api_token(load_keys().current)}"}

    def status(self) -> Status:
        return self._call("GET", "status", Status)

    def sessions(self, order: str = "risk", limit: int = 50) -> SessionPage:
        return self._call("GET", "sessions", SessionPage, params={"order": order, "limit": limit})

    def incidents(self, **search: str | int) -> IncidentPage:
        return self._call("GET", "incidents", IncidentPage, params=search)

    def stop(self, id: str, scope: str | None = None) -> Outcome:
        return self._call("POST", "stop", Outcome, json={"id": id, "scope": scope})

    def resume(self, id: str, scope: str | None = None) -> Outcome:
        return self._call("POST", "resume", Outcome, json={"id": id, "scope": scope})

    def link(self) -> str:
        """A link to the page that works once."""
        return self.url + self._call("POST", "link", dict[str, str])["path"]

    def _call[T](self, method: str, path: str, shape: type[T], **request: Any) -> T:
        try:
            # No proxy from the environment: it would be handed the token.
            with httpx.HTTPTransport() as transport, httpx.Client(transport=transport) as http:
                url = f"{self.url}/api/{path}"
                answer = http.request(
                    method, url, headers=self._headers, timeout=TIMEOUT_S, **request
                )
        except (httpx.HTTPError, httpx.InvalidURL) as error:
            raise ApiError(
                f"no processor answers at {self.url} ({error}): start `loopfuse serve`, "
                "or give its --http address with --url"
            ) from None
        status = answer.status_code
        if status == httpx.codes.UNAUTHORIZED:
            message = "the token was refused: set LOOPFUSE_TOKEN or LOOPFUSE_SECRET as it is there"
            raise ApiError(message, status)
        try:
            if answer.is_success:
                return msgspec.json.decode(answer.content, type=shape)
            raise ApiError(
                msgspec.json.decode(answer.content, type=dict[str, str])["error"], status
            )
        except ValueError, KeyError:
            raise ApiError(
                f"{self.url} is not a loopfuse processor (HTTP {status})", status
            ) from None
