"""Authentication by API key, for the REST API, mem0's protocol and MCP."""

from drf_spectacular.extensions import OpenApiAuthenticationExtension
from rest_framework.authentication import BaseAuthentication
from rest_framework.request import Request

from memorybase.accounts.caller import Caller
from memorybase.accounts.keys import Unauthenticated, authenticate
from memorybase.accounts.rate_limit import check_rate_limit
from memorybase.core import fairness


def authenticate_header(authorization: str) -> Caller:
    """Returns the caller of a request that has this Authorization header."""
    scheme, _, secret = authorization.partition(" ")
    if scheme.lower() not in ("bearer", "token") or not secret.strip():
        raise Unauthenticated("Send an API key in the header `Authorization: Bearer KEY`.")
    return authenticate(secret.strip())


def authenticate_and_count(authorization: str) -> Caller:
    """Authenticates a request, and counts it toward the key's rate limit and its share of the work."""
    caller = authenticate_header(authorization)
    fairness.current_work().key_id = caller.key_id
    check_rate_limit(caller)
    return caller


class KeyAuthentication(BaseAuthentication):
    """Authenticates by key for DRF. There is no user: the `Caller` becomes `request.auth`."""

    def authenticate(self, request: Request) -> tuple[None, Caller]:
        return None, authenticate_and_count(request.META.get("HTTP_AUTHORIZATION", ""))


class KeyScheme(OpenApiAuthenticationExtension):  # type: ignore[no-untyped-call]
    """Describes `KeyAuthentication` in the OpenAPI schema. drf-spectacular finds it by itself."""

    target_class = KeyAuthentication
    name = "key"

    def get_security_definition(self, auto_schema: object) -> dict[str, str]:
        return {"type": "http", "scheme": "bearer"}
