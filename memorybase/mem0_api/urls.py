"""The routes of mem0's API.

They allow any number of leading slashes, since some clients send two if their host setting ends in one.
"""

from django.urls import include, re_path

from memorybase.mem0_api import endpoint, events, memories, project

app_name = "compat"

# Ids arrive unescaped, and may be empty or hold a slash. So `v1/memories//`, the path for an empty id, must
# never match `v1/memories`, where a DELETE deletes in bulk.
ROUTES = {
    "v3/memories/search": memories.SearchV3,
    "v3/memories/add": memories.AddV3,
    "v3/memories": memories.ListV3,
    "v[12]/memories/search": memories.SearchV2,
    "v2/memories": memories.ListV2,
    "v1/memories": memories.MemoriesV1,
    "v1/memories/(?P<memory_id>[^/]*)/history": memories.MemoryHistory,
    "v1/memories/(?P<memory_id>.*?)": memories.MemoryDetail,
    "v1/ping": project.Ping,
    "v1/batch": memories.MemoryBatch,
    "v1/feedback": memories.MemoryFeedback,
    "v1/events": events.EventList,
    "v1/event/(?P<event_id>[^/]*)": events.EventDetail,
    "v1/entities": project.EntityList,
    r"v[12]/entities/(?P<kind>[^/]*)/(?P<name>[\s\S]*?)": project.EntityDetail,
    "api/v1/orgs/organizations/[^/]+/projects/(?P<project_id>[^/]+)": project.ProjectDetail,
}

_patterns = [
    *(re_path(rf"^{route}/?\Z", view.as_view()) for route, view in ROUTES.items()),
    re_path("", endpoint.not_offered),
]
urlpatterns = [re_path(f"^(?:/*)(?={endpoint.PATHS})", include(_patterns))]
