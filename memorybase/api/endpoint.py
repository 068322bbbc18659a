"""What every route does around its own work: authentication, access checks, parsing and waiting for jobs.

A route is a subclass of `Endpoint` whose methods are decorated with `Operation`.
"""

import inspect
import threading
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial, wraps
from typing import Annotated, Any, cast

from django.conf import settings
from django.http import HttpRequest
from django.http.response import HttpResponseBase
from drf_spectacular.extensions import OpenApiAuthenticationExtension
from drf_spectacular.types import OpenApiTypes
from drf_spectacular.utils import OpenApiParameter, OpenApiResponse, extend_schema
from pydantic import Field
from rest_framework.authentication import BaseAuthentication
from rest_framework.renderers import BaseRenderer, JSONRenderer
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.views import APIView

from memorybase.accounts import audit
from memorybase.accounts.caller import Caller
from memorybase.accounts.keys import Unauthenticated, authenticate
from memorybase.accounts.models import Interface, Layer
from memorybase.accounts.rate_limit import check_rate_limit
from memorybase.api import idempotency, parsers
from memorybase.api.openapi import describe_later, json_schema, query_parameters
from memorybase.api.schemas import JobBody, serialize_job
from memorybase.core import fairness, limits
from memorybase.core.errors import ErrorBody
from memorybase.core.inputs import Input, parse, parse_body
from memorybase.jobs import queue
from memorybase.jobs.models import Job

Method = Callable[..., Any]

# Callers who wait for a job may hold half of the server's threads. The rest get their 202 at once.
_waiting_slots = threading.BoundedSemaphore(settings.WEB_THREADS // 2)


class Wait(Input):
    wait: Annotated[float, Field(ge=0, le=limits.WAIT_SECONDS)] = Field(
        0, description="Seconds to wait for the job to end."
    )


def authenticate_header(authorization: str) -> Caller:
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


class Endpoint(APIView):
    """The base of the API's views. It authenticates by key, and answers in JSON."""

    authentication_classes = [KeyAuthentication]
    permission_classes = []
    parser_classes = []
    renderer_classes = [JSONRenderer]
    metadata_class = None
    interface = Interface.API
    # The layers of memory that a key needs here, unless an operation names others.
    layers: tuple[str, ...] = (Layer.PERSISTENT,)
    # The heading that the OpenAPI schema lists the route under. By default, the name of the view's module.
    tag = ""

    @property
    def caller(self) -> Caller:
        return cast(Caller, self.request.auth)

    def dispatch(self, request: HttpRequest, *arguments: Any, **ids: Any) -> HttpResponseBase:
        """Runs the view, redacts what the key may not read, and logs reads of encrypted text.

        The log is written after DRF has handled the view's own errors, so a failure to write it is handled
        here.
        """
        audit.get_request_context().interface = self.interface
        try:
            with audit.log_encrypted_reads():
                response = super().dispatch(request, *arguments, **ids)
                if isinstance(response, Response) and response.status_code < 400:
                    response.data = self.caller.redact(response.data)
        except Exception as error:  # noqa: BLE001
            return self.finalize_response(self.request, self.handle_exception(error))
        return response

    def perform_content_negotiation(self, request: Request, force: bool = False) -> tuple[BaseRenderer, str]:
        """Chooses JSON, whatever the client says that it accepts."""
        return JSONRenderer(), JSONRenderer.media_type


def wait_for_job(job: Job, seconds: float) -> Job:
    """Returns the job once it has ended or `seconds` have passed, or at once if too many callers wait."""
    if not (seconds and job.is_open and _waiting_slots.acquire(blocking=False)):
        return job
    try:
        return queue.wait(job, seconds)
    finally:
        _waiting_slots.release()


@dataclass
class Operation:
    """Decorates an endpoint's method, which then takes `base`, `query` and `body` already checked.

    The method's annotations give the types of `query`, `body` and the answer. It may return data to send with
    `status`, a job, None for 204, or a response. A `body` with a `file` field is read from a multipart form.
    """

    summary: str
    permission: str
    status: int = 200
    # For a method that returns a response: the type of its body, by status.
    answers: Mapping[int, Any] = field(default_factory=dict)
    # For a body that has more than one shape: picks the type to check it against.
    choose: Callable[[object], type[Input]] | None = None
    # For a body that may also be YAML: reads it.
    yaml: Callable[[bytes], object] | None = None
    layers: tuple[str, ...] | None = None
    # False for a POST that changes nothing, and so needs no Idempotency-Key.
    saves: bool = True
    # The content type of an answer that is a file other than JSON.
    download: str | None = None

    def __call__(self, method: Method) -> Method:
        types = inspect.get_annotations(method)
        self.body: Any = types.get("body")
        self.takes_query = "query" in types
        self.query: type[Input] | None = types.get("query")
        self.is_form = "file" in getattr(self.body, "model_fields", ())
        # A search is safe to repeat anyway, and its stored answer would outlive the memories that it found.
        self.takes_idempotency_key = method.__name__ == "post" and self.saves and self.permission != "read"
        if types["return"] is Job:
            self.query, self.answers = Wait, {202: JobBody, 200: JobBody}
        elif types["return"] is None:
            self.status = 204
        self.answers = self.answers or {self.status: types["return"]}

        @wraps(method)
        def serve(view: Endpoint, request: Request, **ids: Any) -> HttpResponseBase:
            return self._serve(partial(method, view), view, request._request, ids)

        describe_later(serve, partial(self._describe, serve))
        return serve

    def _serve(
        self, method: Method, view: Endpoint, request: HttpRequest, arguments: dict[str, Any]
    ) -> HttpResponseBase:
        """Checks access, parses the request, calls the view's method, and makes a response of its outcome."""
        caller, base_id = view.caller, arguments.pop("base_id", None)
        if base_id:
            arguments["base"] = caller.base(base_id)
        caller.require(self.permission)
        caller.require_layers(*(view.layers if self.layers is None else self.layers))
        query = parse(self.query or Input, parsers.read_query(request.GET), from_text=True)
        if self.takes_query:
            arguments["query"] = query
        raw = b""
        if self.is_form:
            arguments["body"] = parse(self.body, parsers.read_form(request), from_text=True)
        elif self.body:
            raw = parsers.read_body(request)
            data = self.yaml(raw) if self.yaml and parsers.is_yaml(request, raw) else parsers.decode_json(raw)
            arguments["body"] = parse_body(self.choose(data) if self.choose else self.body, data)

        act = partial(self._call_method, method, caller, arguments)
        name = request.META.get("HTTP_IDEMPOTENCY_KEY") if self.takes_idempotency_key else None
        if name is None:
            outcome = act()
        else:
            parts = self._request_identity(request, raw, arguments.get("body"))
            outcome = idempotency.run_once(act, caller=caller, name=name, request=parts, base_id=base_id)
        if not isinstance(outcome, Job):
            return cast(HttpResponseBase, outcome)
        job = wait_for_job(outcome, query.wait if isinstance(query, Wait) else 0)
        return Response(serialize_job(caller, job), 202 if job.is_open else 200)

    def _call_method(self, method: Method, caller: Caller, arguments: dict[str, Any]) -> Any:
        if self.permission == "write" and "base" in arguments:
            caller.require_writable(arguments["base"])
        outcome = method(**arguments)
        if isinstance(outcome, HttpResponseBase | Job):
            return outcome
        return Response(outcome, self.status)

    def _request_identity(self, request: HttpRequest, raw: bytes, body: Any) -> Iterator[bytes]:
        """Yields the bytes that are the same in a repeat of the request.

        They leave out a form's boundary and the query string's `wait`, which may both differ.
        """
        yield request.path.encode() + raw
        if self.is_form:
            yield body.model_dump_json(exclude={"file"}).encode()
            yield from body.file.chunks()

    def _describe(self, serve: Method, view: type[Endpoint]) -> None:
        """Adds the operation to the OpenAPI schema."""
        parameters = query_parameters(self.query) if self.query else []
        if self.takes_idempotency_key:
            about = "Makes the request safe to repeat for a day."
            name = {"type": "string", "minLength": 1, "maxLength": limits.LABEL}
            parameters.append(OpenApiParameter(idempotency.HEADER, name, "header", description=about))
        responses: dict[Any, Any] = {}
        for status, kind in self.answers.items():
            if self.download:
                responses[status, self.download.partition(";")[0]] = OpenApiTypes.BINARY
            else:
                responses[status] = kind and json_schema(kind, "serialization")
        responses["default"] = OpenApiResponse(json_schema(ErrorBody, "serialization"), "An error.")
        media_types = ["multipart/form-data" if self.is_form else "application/json"]
        media_types += ["application/yaml"] if self.yaml else []
        extend_schema(
            operation_id=f"{serve.__name__}{view.__name__}",
            tags=[view.tag or view.__module__.rpartition(".")[2]],
            summary=self.summary,
            description=f"{serve.__doc__ or ''}\n\nNeeds the `{self.permission}` permission.".strip(),
            parameters=parameters,
            request=dict.fromkeys(media_types, json_schema(self.body)) if self.body else None,
            responses=responses,
        )(serve)
