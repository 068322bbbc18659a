from django.contrib.auth.views import LogoutView
from django.urls import path

from memorybase.dashboard.views import (
    accounts,
    agents,
    auth,
    bases,
    captures,
    files,
    jobs,
    keys,
    memories,
    pages,
    review,
    sessions,
)

_BASE = "bases/<uuid:base_id>/"
_MEMORY = f"{_BASE}memories/<uuid:memory_id>/"
_SESSION = f"{_BASE}sessions/<str:session_id>/"
_PROFILE = f"{_BASE}agents/<int:profile_id>/"
_ACCOUNT = "accounts/<int:account_id>/"

app_name = "dashboard"
urlpatterns = [
    path("", pages.home, name="home"),
    path("status/", pages.home_status, name="home-status"),
    path("login/", auth.Login.as_view(), name="login"),
    path("logout/", LogoutView.as_view(), name="logout"),
    path("setup/<str:token>/", auth.first_account, name="setup"),
    path("password/", auth.change_password, name="password"),
    path("bases/new/", bases.create, name="create-base"),
    path("strategies/new/", bases.strategy_row, name="strategy-row"),
    path("strategies/try/", captures.start_trial, name="try"),
    path(_BASE, pages.base, name="base"),
    path(f"{_BASE}status/", pages.base_status, name="base-status"),
    path(f"{_BASE}edit/", bases.edit, name="edit-base"),
    path(f"{_BASE}switch/", bases.switch, name="switch-base"),
    path(f"{_BASE}delete/", bases.delete, name="delete-base"),
    path(f"{_BASE}export.json", files.download, name="download"),
    path(f"{_BASE}search/", memories.try_search, name="search"),
    path(f"{_BASE}keys/new/", keys.create, name="create-base-key"),
    path(f"{_BASE}memories/new/", memories.add, name="add-memory"),
    path(f"{_MEMORY}edit/", memories.edit, name="edit-memory"),
    path(f"{_MEMORY}history/", memories.history, name="history"),
    path(f"{_MEMORY}restore/", memories.restore, name="restore"),
    path(f"{_MEMORY}delete/", memories.delete, name="delete-memory"),
    path(f"{_MEMORY}bring-back/", memories.bring_back, name="bring-back"),
    path(f"{_BASE}review/", review.listing, name="review"),
    path(f"{_BASE}review/<uuid:review_id>/", review.decide, name="decide"),
    path(f"{_BASE}captures/", captures.listing, name="captures"),
    path(f"{_BASE}captures/retry/", captures.retry_all, name="retry-captures"),
    path(f"{_BASE}strategies/try/", captures.start_trial, name="try-in-base"),
    path(f"{_BASE}sessions/", sessions.listing, name="sessions"),
    path(_SESSION, sessions.detail, name="session"),
    path(f"{_SESSION}prompt/", sessions.prompt, name="prompt"),
    path(f"{_SESSION}end/", sessions.end, name="end-session"),
    path(f"{_SESSION}delete/", sessions.delete, name="delete-session"),
    path(f"{_BASE}agents/", agents.listing, name="agents"),
    path(f"{_BASE}agents/new/", agents.create, name="create-agent"),
    path(f"{_BASE}agents/load/", agents.load, name="load-agent"),
    path(f"{_PROFILE}edit/", agents.edit, name="edit-agent"),
    path(f"{_PROFILE}delete/", agents.delete, name="delete-agent"),
    path("import/", files.upload, name="import"),
    path("export/", files.choose_export, name="export"),
    path("jobs/<uuid:job_id>/", jobs.detail, name="job"),
    path("jobs/<uuid:job_id>/retry/", jobs.retry, name="retry-job"),
    path("jobs/<uuid:job_id>/cancel/", jobs.cancel, name="cancel-job"),
    path("jobs/<uuid:job_id>/trial/", captures.trial, name="trial"),
    path("keys/", keys.listing, name="keys"),
    path("keys/new/", keys.create, name="create-key"),
    path("keys/<uuid:key_id>/revoke/", keys.revoke, name="revoke-key"),
    path("accounts/", accounts.listing, name="accounts"),
    path("accounts/new/", accounts.add, name="add-account"),
    path(f"{_ACCOUNT}password/", accounts.set_password, name="set-password"),
    path(f"{_ACCOUNT}disable/", accounts.switch, {"enabled": False}, name="disable-account"),
    path(f"{_ACCOUNT}enable/", accounts.switch, {"enabled": True}, name="enable-account"),
]
