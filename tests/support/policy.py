"""Builders for the policy engine's inputs, and a receiver for its webhooks."""

import asyncio
import base64
import functools
import hmac
import inspect
import json
import time
from contextlib import asynccontextmanager

from aiohttp import web

from sandlatch.schemas.binding import Binding
from sandlatch.schemas.conclusions import new_finding, new_update
from sandlatch.schemas.config import Config
from sandlatch.schemas.findings import Action, Basis, Hit, Response, Signature, Target
from sandlatch.schemas.policy import Lease, LeaseState, Sandbox
from sandlatch.schemas.scope import Attribution, Scope
from sandlatch.schemas.times import MINUTE

SECRET = "a-test-secret-of-enough-length"
FAR = Target(address="198.51.100.66", port=80)


def in_a_loop(test):
    """Run an async test to its end."""

    @functools.wraps(test)
    def run(*args, **kwargs):
        asyncio.run(test(*args, **kwargs))

    return run


async def until(probe, timeout_s=20):
    async with asyncio.timeout(timeout_s):
        while not (result := await answer if inspect.isawaitable(answer := probe()) else answer):
            await asyncio.sleep(0.02)
    return result


def config(folder=None, mode="enforce", allow=None, enforcers=None, network=None, **policy):
    """With a folder, state is kept there."""
    enforcers = dict(enforcers or {})
    if folder is not None:
        policy["state"], enforcers["state"] = folder / "policy.db", folder / "enforcers.db"
    cohorts = {"default": {"mode": mode, "allow": allow}}
    return Config.model_validate({"cohorts": cohorts, "network": network, "policy": policy, "enforcers": enforcers})


def secret_in(folder, name="secret", text=SECRET):
    (folder / name).write_text(text + "\n")
    return {"file": folder / name}


def binding(workload="sbx-a", **fields):
    return Binding.model_validate({"binding": 1, "workload": workload, **fields})


def finding(workload="sbx-a", at=None, subject="it", basis=Basis.RULE, severity=4, attribution="bound", **scope):
    hit = Hit(Signature("test.rule", "A test rule", "", severity, basis), subject, "It happened")
    return new_finding(hit, Scope(workload, Attribution(attribution), workload or None, **scope), at or time.time_ns())


def update(action="block_destination", target=None, ttl=15 * MINUTE, **fields):
    default = FAR if action == "block_destination" else Target()
    return new_update(finding(**fields), Response(Action(action), target or default), ttl)


def lease(action="block_egress", target=None, ttl=15 * MINUTE, uid="lease-1", workload="sbx-a", spared=(), **sandbox):
    now = time.time_ns()
    what = (Action(action), target or Target(), Sandbox(**sandbox))
    return Lease(1, uid, 1, now, LeaseState.ACTIVE, workload, "default", *what, now + ttl, spared=spared)


@asynccontextmanager
async def serving(routes):
    """Yields the base URL of these routes, on loopback."""
    app = web.Application()
    app.add_routes(routes)
    runner = web.AppRunner(app, shutdown_timeout=0.1)
    await runner.setup()
    try:
        await web.TCPSite(runner, "127.0.0.1", 0).start()
        yield f"http://127.0.0.1:{runner.addresses[0][1]}"
    finally:
        await runner.cleanup()


class Receiver:
    """Keeps what is rightly signed. While `status` is an error, it only notes the attempts."""

    def __init__(self, status=200):
        self.status, self.attempts, self.accepted = status, [], []
        self.routes = [web.post("/", self._take)]

    async def _take(self, request):
        body, headers = await request.read(), request.headers
        signed = f"{headers['webhook-id']}.{headers['webhook-timestamp']}.".encode() + body
        if (
            headers["webhook-signature"]
            != "v1," + base64.b64encode(hmac.digest(SECRET.encode(), signed, "sha256")).decode()
        ):
            return web.Response(status=401)
        self.attempts.append(headers["webhook-id"])
        if self.status == 200:
            self.accepted.append(json.loads(body))
        return web.Response(status=self.status)
