"""Settings of the gateway, beside those that every broker process has."""

from pydantic import Field
from yarl import URL

from reach_broker.settings import Settings
from reach_contracts import limits


class GatewaySettings(Settings):
    gateway_host: str = "127.0.0.1"
    """The address that the calls listener binds."""
    gateway_port: int = Field(8080, ge=1, le=65_535)
    """The port of the calls listener: `/gateway` and `/mcp`."""
    operator_host: str = "127.0.0.1"
    """The address that the operator listener binds."""
    operator_port: int = Field(8081, ge=1, le=65_535)
    """The port of the operator listener: registration and the dashboard."""
    dashboard_url: str | None = None
    """Where people reach the operator listener, if a proxy or a port mapping stands before it."""
    gateway_allowed_hosts: str = ""
    """More host names, comma-separated, by which the listeners are reached."""
    gateway_body_bytes: int = Field(5 * limits.MIB, ge=limits.KIB, le=limits.ENVELOPE_BYTES)
    """The largest request body on the calls listener."""
    gateway_open_requests: int = Field(1_000, ge=1)
    """Requests that one identity may have open in one gateway. Each member of a batch counts."""
    mcp_wait_ms: int = Field(25_000, ge=100, le=limits.FAST_LANE_TIMEOUT_MS)
    """How long an MCP client waits for a call before it gets a task handle."""

    @property
    def operator_address(self) -> str:
        host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(self.operator_host, self.operator_host)
        return self.dashboard_url or str(URL.build(scheme="http", host=host, port=self.operator_port))
