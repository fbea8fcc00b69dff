"""Calling the operations of an OpenAPI document."""

from typing import Any

from agent_reach import CallContext, ToolError
from reach_broker.importers.openapi import Binding, RequestError, build_request, read_response
from reach_broker.sources.model import Source
from reach_workers.bridge.failures import within
from reach_workers.bridge.http import Http, call_headers, encoded, read_body
from reach_workers.bridge.service import Params, Service

ANSWER_SECONDS = 60


class OpenApi(Service):
    def __init__(self, source: Source, http: Http) -> None:
        self._http = http
        self._servers = {server: encoded(server) for server in source.other_servers}
        self._base_url = encoded(source.url or "")
        self._seconds = source.options.patience_seconds(ANSWER_SECONDS)
        self._omitted = source.options.omit_parameters

    async def call(self, binding: dict[str, Any], params: Params, ctx: CallContext) -> Any:
        operation = Binding.model_validate(binding)
        try:
            request = build_request(
                operation, self._servers.get(operation.server or "", self._base_url), params, self._omitted
            )
        except RequestError as error:
            raise ToolError(str(error)) from None
        given = {name.lower() for name in request.headers}
        request.headers.update({k: v for k, v in call_headers(ctx).items() if k.lower() not in given})
        async with within(self._seconds), self._http.open(request, ctx.token) as reply:
            await self._http.check(reply)
            return read_response(operation, reply.status, reply.headers, await read_body(reply))

    async def close(self) -> None:
        await self._http.close()
