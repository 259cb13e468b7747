"""Asks an OPA server about one request. Anything but a clear answer sends the request to a person."""

import asyncio
from typing import Any

import httpx
import msgspec

from sandlatch.policy.state import Opinion
from sandlatch.schemas.config.policy import Opa
from sandlatch.schemas.times import SECOND


class _Answer(msgspec.Struct):
    result: Opinion | None = None
    """OPA leaves it out, with status 200, when the document is undefined."""


class OpaClient:
    def __init__(self, config: Opa) -> None:
        self._url = str(config.url)
        self._timeout_s = config.timeout_ns / SECOND
        headers = {"Authorization": f"Bearer {config.token.read()}"} if config.token else {}
        self._http = httpx.AsyncClient(headers=headers, timeout=None)

    async def ask(self, question: dict[str, Any]) -> Opinion:
        try:
            async with asyncio.timeout(self._timeout_s):  # httpx's own limits are for each read, not for the whole
                response = await self._http.post(self._url, content=msgspec.json.encode({"input": question}))
            if response.status_code != httpx.codes.OK:
                return Opinion("ask", f"it answered with status {response.status_code}")
            answer = msgspec.json.decode(response.content, type=_Answer)
        except (httpx.HTTPError, TimeoutError) as error:
            return Opinion("ask", f"it could not be reached ({type(error).__name__})")
        except msgspec.DecodeError as error:
            return Opinion("ask", f"its answer is not a decision: {error}")
        return answer.result or Opinion("ask", "its decision is undefined")

    async def close(self) -> None:
        await self._http.aclose()
