"""The operators' web page. It only translates: every figure and every rule comes from the control pool."""

from reach_gateway.dashboard.app import create_dashboard

__all__ = ["create_dashboard"]
