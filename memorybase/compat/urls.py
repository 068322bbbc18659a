"""mem0's routes. A host that ends in a slash makes some clients start each path with two."""

from django.urls import include, re_path

from memorybase.compat import adding, clearing, events, failures, finding, memories, project

app_name = "compat"

# Ids arrive unescaped, and may be empty or hold a slash. `v1/memories//` must never be the bulk route.
ROUTES = {
    "v3/memories/search": finding.SearchV3,
    "v3/memories/add": adding.AddV3,
    "v3/memories": finding.ListV3,
    "v[12]/memories/search": finding.SearchV2,
    "v2/memories": finding.ListV2,
    "v1/memories": memories.Memories,
    "v1/memories/(?P<memory_id>[^/]*)/history": memories.History,
    "v1/memories/(?P<memory_id>.*?)": memories.OneMemory,
    "v1/ping": project.Ping,
    "v1/batch": memories.Batch,
    "v1/feedback": memories.GiveFeedback,
    "v1/events": events.Events,
    "v1/event/(?P<event_id>[^/]*)": events.OneEvent,
    "v1/entities": clearing.Entities,
    r"v[12]/entities/(?P<kind>[^/]*)/(?P<name>[\s\S]*?)": clearing.Entity,
    "api/v1/orgs/organizations/[^/]+/projects/(?P<project_id>[^/]+)": project.OneProject,
}

_patterns = [
    *(re_path(rf"^{route}/?\Z", view.as_view()) for route, view in ROUTES.items()),
    re_path("", failures.not_offered),
]
urlpatterns = [re_path(f"^(?:/*)(?={failures.PATHS})", include(_patterns))]
