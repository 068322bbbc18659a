from django.urls import include, path

urlpatterns = [
    # First, since a few of mem0's routes are under /api/v1/.
    path("", include("memorybase.compat.urls")),
    path("", include("memorybase.api.urls")),
    path("", include("memorybase.dashboard.urls")),
]
handler400 = "memorybase.compat.failures.unreadable"
