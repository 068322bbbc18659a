"""The method and the route of each of the API's operations."""

from memorybase.api.urls import ROUTES

OPERATIONS = [
    (method.upper(), str(route.pattern))
    for route in ROUTES
    for method in ("get", "post", "put", "patch", "delete")
    if hasattr(route.callback.view_class, method)
]
