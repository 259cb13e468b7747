"""A run with no broker: the engine, the lake, the policy engine and the enforcers, all in this process."""

import asyncio
import logging

from sandlatch.connectors.live.base import Sink
from sandlatch.detections.rules import RuleSet, load_rules
from sandlatch.detections.rules.loader import fingerprint
from sandlatch.lake.writer import LakeWriter
from sandlatch.pipelines.live.engine import Engine
from sandlatch.pipelines.live.lake import BackgroundLake
from sandlatch.pipelines.live.process import Process
from sandlatch.policy.embedded import embedded_policy
from sandlatch.policy.routes import policy_routes
from sandlatch.policy.service import PolicyService
from sandlatch.schemas.config import Config
from sandlatch.schemas.config.rules import RulesConfig
from sandlatch.schemas.errors import SandlatchError

log = logging.getLogger(__name__)

RULES_EVERY_S = 2.0
ALLOWLISTS_EVERY_S = 0.25


async def start_standalone(process: Process) -> Sink:
    config, stack = process.config, process.stack
    location, rule_files, rules = process.lake_location(), fingerprint(config.rules), _loaded(config.rules)
    folder = process.claim("engine")
    lake = BackgroundLake(LakeWriter(location, config.lake), process.health)
    stack.push_async_callback(lake.close)
    await process.start(lake.run())
    policy = await stack.enter_async_context(embedded_policy(config, lake.add))
    process.routes += policy_routes(policy)

    # The detectors get a copy, whose cohorts change as people approve additions to allowlists.
    detecting = config.model_copy(update={"cohorts": dict(config.cohorts)})
    await process.start(_follow_allowlists(policy, config, detecting))
    engine = Engine(detecting, rules, folder, lake, policy, process.health, process.metrics, process.packets)
    await engine.recover()
    stop = asyncio.Event()
    await process.start(engine.run(stop), stop)
    await process.start(_follow_rules(config.rules, rule_files, engine))
    return engine


def _loaded(config: RulesConfig) -> RuleSet:
    rules = load_rules(config)
    for notice in rules.notices:
        log.warning("%s", notice)
    return rules


async def _follow_rules(config: RulesConfig, tried: str, engine: Engine) -> None:
    """Each state of the files is tried once, so a broken edit is reported once."""
    while True:
        await asyncio.sleep(RULES_EVERY_S)
        try:
            if tried == (tried := await asyncio.to_thread(fingerprint, config)):
                continue
            rules = await asyncio.to_thread(_loaded, config)
        except (SandlatchError, OSError) as error:
            log.warning("%s\nthe rules were not reloaded; the earlier ones stay in force", error)
        else:
            engine.use_rules(rules)
            log.info("reloaded the rules, now at version %s", rules.version)


async def _follow_allowlists(policy: PolicyService, configured: Config, detecting: Config) -> None:
    known = None
    while True:
        additions = {addition.uid: addition.request.cohort for addition in policy.engine.state.additions}
        if additions != known:
            for name in {*additions.values(), *(known or {}).values()}:
                detecting.cohorts[name] = configured.cohort(name).model_copy(update={"allow": policy.allowlist(name)})
                log.info("the detectors now use the allowlist of %s, as approved", name)
            known = additions
        await asyncio.sleep(ALLOWLISTS_EVERY_S)
