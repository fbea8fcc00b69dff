"""Who a request is from: its identity, its end user and its chain, each verified."""

from reach_broker.directory.view import View
from reach_broker.oidc import Oidc
from reach_broker.policy.chain import Origin
from reach_broker.tokens import ChainTokens, continue_chain
from reach_contracts import ids
from reach_contracts.answers import Refusal
from reach_contracts.identity import Identity
from reach_contracts.requests import Request, Timed
from reach_contracts.status import Status


def origin_of(sender: str, request: Request) -> Origin:
    """What a request says of itself. `Entry.verify` completes it."""
    origin = Origin(
        caller=sender,
        root=sender,
        trace_id=request.trace_id or ids.new_trace_id(),
        parent_span=request.parent_span,
        session_id=request.session_id,
        subject=request.subject,
    )
    if isinstance(request, Timed):
        origin.onward_scope, origin.history_window = request.scope, request.history_window
        origin.max_depth = request.max_depth or origin.max_depth
    return origin


class Entry:
    def __init__(self, view: View, tokens: ChainTokens, oidc: Oidc) -> None:
        self._view = view
        self._tokens = tokens
        self._oidc = oidc

    async def verify(self, origin: Origin, request: Request, now: int) -> Identity:
        identity = self._known(origin.caller)
        if request.on_behalf_of is not None:
            if identity.role != "gateway":
                raise Refusal(Status.DENIED, "Only the gateway may act on behalf of another identity.")
            identity = self._known(request.on_behalf_of)
            origin.via, origin.caller, origin.root = origin.caller, identity.name, identity.name
        if request.chain_token is not None:
            if request.user_token is not None:
                raise Refusal(Status.BAD_REQUEST, "A nested call keeps its chain's user: send no user_token.")
            continue_chain(origin, self._tokens.verify(request.chain_token, now))
        elif request.user_token is not None:
            claims = await self._oidc.verify(request.user_token)
            origin.user = claims["sub"]
            origin.claims = {name: claims[name] for name in sorted(self._view.user_claims) if name in claims}
        return identity

    def _known(self, name: str) -> Identity:
        if identity := self._view.identities.get(name):
            return identity
        raise Refusal(Status.UNAUTHENTICATED, f"There is no identity '{name}'. `reach agent add` makes one.")
