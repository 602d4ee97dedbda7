"""One HTTP call of the OpenAI client, from the gate to its reply."""

from types import TracebackType
from typing import Any

from loopfuse import gate
from loopfuse.faults import attempt, contained
from loopfuse.openai import background, chat, responses
from loopfuse.openai.api import Api, Server
from loopfuse.openai.tap import Tap
from loopfuse.request import Reply
from loopfuse.statuses import is_rejection

_APIS = {
    "/chat/completions": chat.CHAT_COMPLETIONS,
    "/completions": chat.TEXT_COMPLETIONS,
    "/embeddings": chat.TEXT_EMBEDDINGS,
    "/responses": responses.RESPONSES,
}

_MAX_SERVERS = 256
_servers: dict[int, tuple[Server, object]] = {}


def begin(client: Any, options: Any, path: str) -> "HttpCall | None":
    if not isinstance(options.json_data, dict):
        return None
    api = _APIS[path]
    body = {**options.json_data, **options.extra_json} if options.extra_json else options.json_data
    call = gate.admit(api.request(body, _server_of(client)))
    return HttpCall(call, api, options, streamed=body.get("stream") is True) if call else None


def _server_of(client: Any) -> Server:
    # By identity: hashing a URL costs more than reading it. The entry keeps the id from reuse.
    url = client._base_url
    if known := _servers.get(id(url)):
        return known[0]
    if len(_servers) >= _MAX_SERVERS:
        _servers.clear()
    provider = "azure.ai.openai" if hasattr(client, "_azure_ad_token") else "openai"
    attributes = {"server.address": url.host, **({"server.port": url.port} if url.port else {})}
    server = Server(provider, f"{url.scheme}://{url.host}{url.path}", attributes)
    _servers[id(url)] = server, url
    return server


class HttpCall:
    """The app gets the client's own objects back, whatever it asked for. We only look at them."""

    def __init__(self, call: gate.ModelCall, api: Api, options: Any, *, streamed: bool) -> None:
        self.call, self._api, self._options, self._streamed = call, api, options, streamed
        self._without_note: tuple[Any, Any] | None = None
        self._unparsed: Any = None

    def __enter__(self) -> None:
        self._prepare()
        self.call.__enter__()

    def __exit__(
        self, kind: type | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        if error is not None and self._unparsed is not None:
            self._finish(self._unparsed, error)  # Paid for, though the app's schema refused it.
        self.call.__exit__(kind, error, traceback)

    def watch(self, result: Any) -> Any:
        self._watch(result)
        return result

    @contained
    def withdraw_note(self, error: Exception) -> bool:
        """Whether to send again without the nudge: some servers refuse a user message there."""
        if not self._without_note or not is_rejection(error):
            return False
        self._options.json_data, self._options.extra_json = self._without_note
        return True

    @contained
    def _prepare(self) -> None:
        options = self._options
        if callable(parse := options.post_parser):

            def keep_and_parse(raw: Any) -> Any:
                self._unparsed = raw
                return parse(raw)

            options.post_parser = keep_and_parse
        if note := self.call.note:
            self._without_note = options.json_data, options.extra_json
            options.json_data = self._api.with_note(options.json_data, note)
            options.extra_json = options.extra_json and self._api.with_note(
                options.extra_json, note
            )

    @contained
    def _watch(self, result: Any) -> None:
        held = getattr(result, "__dict__", {})
        response = held.get("http_response") or (held.get("response") if self._streamed else None)
        if "is_stream_consumed" in held:  # The app asked for the HTTP response itself.
            response = result
        if response is None:
            self._finish(result, None)
            if self._api is responses.RESPONSES:
                background.expect(self.call, result)
        else:
            Tap(self.call, self._api, streamed=self._streamed).listen(response)

    def _finish(self, raw: Any, error: BaseException | None) -> None:
        self.call.finish(attempt(self._api.read_reply, raw) or Reply(), error)
