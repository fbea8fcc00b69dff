"""Identities, their credentials and their grants."""

import asyncio
import secrets
from collections.abc import Callable
from typing import Any

import httpx

from agent_reach.home import credential_file, write_private
from agent_reach.logs import get_logger
from reach_broker import access, credentials
from reach_broker.directory.view import Change, View
from reach_broker.schemas import SchemaError
from reach_contracts import ids, routes
from reach_contracts.answers import Refusal
from reach_contracts.control import Nothing
from reach_contracts.identity import Identity, Rights, Role
from reach_contracts.operations import Credentials, IdentityRef, IdentityRights
from reach_contracts.status import Status
from reach_workers.control.methods import Service, acting_on, method
from reach_workers.stage import Incoming

log = get_logger(__name__)
BUILT_IN: tuple[Role, ...] = ("operator", "gateway", "dev")
_LISTS = ("provide", "approve", "hosts", "secrets", "oidc_subjects")


class Identities(Service):
    async def prepare(self) -> None:
        settings = self.pool.settings
        roles = [role for role in BUILT_IN if role != "dev" or settings.dev_identity]

        def ensure(view: View) -> tuple[list[Change], None]:
            changes = (
                [] if "dev" in roles or "dev" not in view.identities else [Change("identity", "dev", None)]
            )
            for role in roles:
                hashed = credentials.token_hash(credentials.built_in_token(settings, role))
                known = view.identities.get(role) or Identity(name=role, role=role, created_at=ids.now_ms())
                if known.token_hash != hashed:
                    changes.append(Change("identity", role, known.model_copy(update={"token_hash": hashed})))
            return changes, None

        await self.pool.commit(ensure)
        while True:
            try:
                return await self._prepare_rabbitmq(roles)
            except httpx.HTTPError as error:
                log.warning("management_api_unavailable", url=settings.management_url, error=repr(error))
                await asyncio.sleep(0.5)

    async def _prepare_rabbitmq(self, roles: list[Role]) -> None:
        settings, management = self.pool.settings, self.pool.management
        await management.set_policies()
        for role in roles:
            password = credentials.built_in_password(settings, role)
            await management.put_user(role, password)
            if settings.home.is_dir():
                write_private(credential_file(role, settings.home), management.url_for(role, password))

    @method("identity.list", operator_only=True)
    async def list_identities(self, incoming: Incoming, params: Nothing) -> list[dict[str, Any]]:
        return [_shown(identity) for _, identity in sorted(self.view.identities.items())]

    @method("identity.add", operator_only=True, audited=True)
    async def add(self, incoming: Incoming, params: IdentityRights) -> Credentials:
        name, token = params.name, credentials.new_token()
        acting_on(incoming, name)
        _check_schemas(params.rights)
        taken = Refusal(
            Status.CONFLICT, f"'{name}' exists. See `reach agent grant` and `reach agent rotate`."
        )
        # A RabbitMQ user that is not ours must not be overwritten.
        if name in BUILT_IN or await self.pool.management.user_exists(name):
            raise taken

        def add(view: View) -> tuple[list[Change], None]:
            if name in view.identities:
                raise taken
            hashed = credentials.token_hash(token)
            identity = Identity(name=name, rights=params.rights, token_hash=hashed, created_at=ids.now_ms())
            return [Change("identity", name, identity)], None

        await self.pool.commit(add)
        return await self._issue(name, token)

    async def _issue(self, name: str, token: str) -> Credentials:
        management, password = self.pool.management, secrets.token_urlsafe(24)
        await management.put_user(name, password)
        url = management.url_for(name, password, public=True)
        return Credentials(name=name, url=url, token=token, gateway=self.pool.settings.gateway_url)

    @method("identity.rotate", operator_only=True, audited=True)
    async def rotate(self, incoming: Incoming, params: IdentityRef) -> Credentials:
        token = credentials.new_token()
        _refuse_built_in(params.name)
        await self._update(incoming, params.name, lambda _: {"token_hash": credentials.token_hash(token)})
        # Deleting the user is what ends its open connections at once.
        await self.pool.management.delete_user(params.name)
        return await self._issue(params.name, token)

    @method("identity.remove", operator_only=True, audited=True)
    async def remove(self, incoming: Incoming, params: IdentityRef) -> dict[str, Any]:
        _refuse_built_in(params.name)
        await self._update(incoming, params.name, lambda _: {"rights": Rights(), "token_hash": None})
        await self.pool.management.delete_user(params.name)
        await self.pool.commit(lambda _: ([Change("identity", params.name, None)], None))
        return {"name": params.name}

    @method("identity.grant", operator_only=True, audited=True)
    async def grant(self, incoming: Incoming, params: IdentityRights) -> dict[str, Any]:
        """A grant with the same glob as an earlier one replaces it."""
        added = params.rights
        _check_schemas(added)

        def widen(rights: Rights) -> dict[str, Any]:
            lists = {
                name: list(dict.fromkeys(getattr(rights, name) + getattr(added, name))) for name in _LISTS
            }
            allow = list({grant.glob: grant for grant in rights.allow + added.allow}.values())
            return {"rights": Rights(allow=allow, rate_limit=added.rate_limit or rights.rate_limit, **lists)}

        return _shown(await self._update(incoming, params.name, widen))

    @method("identity.revoke", operator_only=True, audited=True)
    async def revoke(self, incoming: Incoming, params: IdentityRights) -> dict[str, Any]:
        """Takes away exactly the globs named. Any `rate_limit` lifts the identity's."""
        taken = params.rights

        def narrow(rights: Rights) -> dict[str, Any]:
            held = {name: getattr(rights, name) for name in _LISTS} | {
                "allow": [g.glob for g in rights.allow]
            }
            gone = {name: getattr(taken, name) for name in _LISTS} | {"allow": [g.glob for g in taken.allow]}
            for name, globs in gone.items():
                # Succeeding here would leave an operator sure of a revocation that never happened.
                if missing := [glob for glob in globs if glob not in held[name]]:
                    has = ", ".join(held[name]) or "none"
                    message = f"'{params.name}' has no {name} grant '{missing[0]}'. Its {name} grants: {has}."
                    raise Refusal(Status.NOT_FOUND, message)
            lists = {name: [glob for glob in held[name] if glob not in gone[name]] for name in _LISTS}
            allow = [grant for grant in rights.allow if grant.glob not in gone["allow"]]
            return {
                "rights": Rights(
                    allow=allow, rate_limit=None if taken.rate_limit else rights.rate_limit, **lists
                )
            }

        return _shown(await self._update(incoming, params.name, narrow))

    @method("identity.set", operator_only=True, audited=True)
    async def set_rights(self, incoming: Incoming, params: IdentityRights) -> dict[str, Any]:
        _check_schemas(params.rights)
        return _shown(await self._update(incoming, params.name, lambda _: {"rights": params.rights}))

    async def _update(
        self, incoming: Incoming, name: str, update: Callable[[Rights], dict[str, Any]]
    ) -> Identity:
        acting_on(incoming, name)

        def decide(view: View) -> tuple[list[Change], tuple[Identity, list[str], bool]]:
            before = view.identities.get(name)
            if before is None:
                raise Refusal(Status.NOT_FOUND, f"There is no identity '{name}'. See `reach agent list`.")
            after = before.model_copy(update=update(before.rights))
            changes, lost = [Change("identity", name, after)], []
            narrowed = bool(set(before.rights.provide) - set(after.rights.provide))
            if narrowed:
                owned = [each.id for each in view.capabilities.values() if each.owner == name]
                lost = [each for each in owned if not access.may_provide(view, after, each)]
                changes += [
                    Change("provider", key, None)
                    for key, each in view.providers.items()
                    if each.identity == name
                ]
            return changes, (after, lost, narrowed)

        identity, lost, narrowed = await self.pool.commit(decide)
        if narrowed:
            await self._cut_off(name, lost)
        return identity

    async def _cut_off(self, name: str, lost: list[str]) -> None:
        """RabbitMQ lets an identity read its own work queues, so what waits in them must go too."""
        await self.pool.management.close_connections(name)
        for key in {self.view.capabilities[each].parse().spec.source or each for each in lost}:
            for nested in (False, True):
                await self.pool.management.delete_queue(routes.work_queue(name, key, nested=nested))


def _shown(identity: Identity) -> dict[str, Any]:
    return identity.model_dump(exclude={"token_hash", "rights"}) | identity.rights.model_dump()


def _refuse_built_in(name: str) -> None:
    if name in BUILT_IN:
        raise Refusal(Status.BAD_REQUEST, f"'{name}' is built in. Its credentials derive from REACH_SECRET.")


def _check_schemas(rights: Rights) -> None:
    for grant in rights.allow:
        try:
            for schema in (grant.params, grant.approval):
                if isinstance(schema, dict):
                    access.compiled(schema)
        except SchemaError as error:
            raise Refusal(
                Status.BAD_REQUEST, f"The grant for {grant.glob} has a bad schema: {error}"
            ) from None
