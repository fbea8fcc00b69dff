"""JSON Schema as the broker uses it: safe to compile, quick to check, and helpful when a value is wrong."""

from reach_broker.schemas.differences import contract_differences
from reach_broker.schemas.errors import SchemaError
from reach_broker.schemas.schema import Schema

__all__ = ["Schema", "SchemaError", "contract_differences"]
