"""One HTTP call of the OpenAI client, from the gate to its reply."""

from typing import Any

from msgspec import Struct

from loopfuse import gate
from loopfuse.faults import attempt, contained
from loopfuse.openai import background, chat, responses
from loopfuse.openai.api import Api, Server
from loopfuse.openai.servers import base_url_of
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


def begin(client: Any, options: Any, path: str) -> HttpCall | None:
    if not isinstance(options.json_data, dict):
        return None
    api = _APIS[path]
    body = {**options.json_data, **options.extra_json} if options.extra_json else options.json_data
    call = gate.admit(api.request(body, _server_of(client)))
    http = HttpCall(call, api, options, body.get("stream") is True)
    if call.note or callable(getattr(options, "post_parser", None)):
        http.prepare()
    return http


def _server_of(client: Any) -> Server:
    url = base_url_of(client)
    # By identity: hashing a URL costs more than reading it. The entry keeps the id from reuse.
    if known := _servers.get(id(url)):
        return known[0]
    if len(_servers) >= _MAX_SERVERS:
        _servers.clear()
    provider = "azure.ai.openai" if hasattr(client, "_azure_ad_token") else "openai"
    attributes = {"server.address": url.host, **({"server.port": url.port} if url.port else {})}
    server = Server(provider, f"{url.scheme}://{url.host}{url.path}", attributes)
    _servers[id(url)] = server, url
    return server


class HttpCall(Struct):
    """The app gets the client's own objects back, whatever it asked for. We only look at them."""

    call: gate.ModelCall
    _api: Api
    _options: Any
    _streamed: bool
    _without_note: tuple[Any, Any] | None = None
    _unparsed: Any = None

    @contained
    def prepare(self) -> None:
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
    def is_worth_resending(self, error: Exception) -> bool:
        """It is, once, without the nudge: some servers refuse a user message there."""
        if self._unparsed is not None:
            self._finish(self._unparsed, error)  # Paid for, though the app's schema refused it.
            return False
        if not self._without_note or not is_rejection(error):
            return False
        self._options.json_data, self._options.extra_json = self._without_note
        self._without_note = None
        return True

    @contained
    def watch(self, result: Any) -> None:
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
