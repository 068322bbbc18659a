from django.urls import include, path

urlpatterns = [
    path("", include("memorybase.api.urls")),
    path("", include("memorybase.dashboard.urls")),
]
handler400 = "memorybase.api.failures.unreadable"
