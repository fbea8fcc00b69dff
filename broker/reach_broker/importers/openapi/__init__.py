"""OpenAPI 3.0, 3.1 and Swagger 2.0 as tools, and the pure halves of calling them."""

from reach_broker.importers.openapi.api import Api, read_openapi
from reach_broker.importers.openapi.binding import SAFE_METHODS, Binding, Parameter
from reach_broker.importers.openapi.request import HttpRequest, RequestError, build_request
from reach_broker.importers.openapi.response import read_response

__all__ = [
    "SAFE_METHODS",
    "Api",
    "Binding",
    "HttpRequest",
    "Parameter",
    "RequestError",
    "build_request",
    "read_openapi",
    "read_response",
]
