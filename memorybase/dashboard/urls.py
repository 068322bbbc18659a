"""The URLs of the dashboard. `site.urls` adds the System page to them."""

from django.contrib.auth.views import LogoutView
from django.urls import path

from memorybase.dashboard import appearance
from memorybase.dashboard.views import (
    accounts,
    bases,
    captures,
    files,
    insight,
    jobs,
    memories,
    privacy,
    sessions,
)

_BASE = "bases/<uuid:base_id>/"
_MEMORY = f"{_BASE}memories/<uuid:memory_id>/"
_SESSION = f"{_BASE}sessions/<str:session_id>/"
_PROFILE = f"{_BASE}agents/<int:profile_id>/"
_MISS = f"{_BASE}misses/<uuid:retrieval_id>/"
_QUESTION = f"{_BASE}questions/<uuid:question_id>/"
_ACCOUNT = "accounts/<int:account_id>/"

app_name = "dashboard"
urlpatterns = [
    path("", bases.home, name="home"),
    path("status/", bases.home_status, name="home-status"),
    path("login/", accounts.Login.as_view(), name="login"),
    path("logout/", LogoutView.as_view(), name="logout"),
    path("setup/<str:token>/", accounts.create_first_account, name="setup"),
    path("appearance/", appearance.set_appearance, name="appearance"),
    path("password/", accounts.change_password, name="password"),
    path("bases/new/", bases.base_create, name="create-base"),
    path("strategies/new/", bases.strategy_row, name="strategy-row"),
    path("strategies/try/", captures.trial_start, name="try"),
    path(_BASE, bases.base_detail, name="base"),
    path(f"{_BASE}status/", bases.base_status, name="base-status"),
    path(f"{_BASE}edit/", bases.base_edit, name="edit-base"),
    path(f"{_BASE}switch/", bases.base_switch, name="switch-base"),
    path(f"{_BASE}delete/", bases.base_delete, name="delete-base"),
    path(f"{_BASE}export.json", files.base_download, name="download"),
    path(f"{_BASE}search/", memories.memory_search, name="search"),
    path(f"{_BASE}keys/new/", accounts.key_create, name="create-base-key"),
    path(f"{_BASE}memories/new/", memories.memory_add, name="add-memory"),
    path(f"{_MEMORY}edit/", memories.memory_edit, name="edit-memory"),
    path(f"{_MEMORY}history/", memories.memory_history, name="history"),
    path(f"{_MEMORY}restore/", memories.memory_restore, name="restore"),
    path(f"{_MEMORY}delete/", memories.memory_delete, name="delete-memory"),
    path(f"{_MEMORY}bring-back/", memories.memory_bring_back, name="bring-back"),
    path(f"{_MEMORY}compare/", memories.memory_compare, name="compare"),
    *(
        path(f"{_BASE}memories/{action}/", memories.bulk_change, {"action": action}, name=f"{action}-many")
        for action in memories.BULK_ACTIONS
    ),
    path(f"{_BASE}users/", memories.scope_list, name="scopes"),
    path("insight/", insight.insight_overview, name="insight"),
    path("misses/", insight.miss_list, name="misses"),
    path(f"{_BASE}insight/", insight.insight_overview, name="base-insight"),
    path(f"{_BASE}misses/", insight.miss_list, name="base-misses"),
    path(f"{_BASE}misses/dismiss/", insight.miss_dismiss, name="dismiss-miss"),
    path(f"{_MISS}add/", insight.miss_add_memory, name="add-missing"),
    path(f"{_MISS}keep/", insight.miss_keep, name="keep-miss"),
    path(f"{_BASE}why/", insight.diagnose_search, name="diagnose"),
    path(f"{_BASE}questions/", insight.question_list, name="questions"),
    path(f"{_BASE}questions/new/", insight.question_add, name="add-question"),
    path(f"{_BASE}questions/import/", insight.question_import, name="import-questions"),
    path(f"{_BASE}questions/run/", insight.evaluation_start, name="run-questions"),
    path(f"{_QUESTION}edit/", insight.question_edit, name="edit-question"),
    path(f"{_QUESTION}delete/", insight.question_delete, name="delete-question"),
    path(f"{_BASE}runs/<uuid:evaluation_id>/apply/", insight.evaluation_apply, name="apply-run"),
    path(f"{_BASE}reconcile/", bases.hosted_reconcile, name="reconcile"),
    path(f"{_BASE}pull/", bases.hosted_pull, name="pull"),
    path(f"{_BASE}move/", bases.hosted_move, name="move-base"),
    path(f"{_BASE}review/", captures.review_list, name="review"),
    path(f"{_BASE}review/<uuid:review_id>/", captures.review_decide, name="decide"),
    path(f"{_BASE}captures/", captures.capture_list, name="captures"),
    path(f"{_BASE}captures/retry/", captures.capture_retry_all, name="retry-captures"),
    path(f"{_BASE}strategies/try/", captures.trial_start, name="try-in-base"),
    path(f"{_BASE}sessions/", sessions.session_list, name="sessions"),
    path(_SESSION, sessions.session_detail, name="session"),
    path(f"{_SESSION}prompt/", sessions.session_prompt, name="prompt"),
    path(f"{_SESSION}end/", sessions.session_end, name="end-session"),
    path(f"{_SESSION}delete/", sessions.session_delete, name="delete-session"),
    path(f"{_BASE}agents/", sessions.agent_list, name="agents"),
    path(f"{_BASE}agents/new/", sessions.agent_create, name="create-agent"),
    path(f"{_BASE}agents/load/", sessions.agent_load, name="load-agent"),
    path(f"{_PROFILE}edit/", sessions.agent_edit, name="edit-agent"),
    path(f"{_PROFILE}delete/", sessions.agent_delete, name="delete-agent"),
    path(f"{_BASE}privacy/", privacy.privacy_tab, name="privacy"),
    path(f"{_BASE}privacy/sensitive-data/", privacy.handling_edit, name="edit-handling"),
    path(f"{_BASE}privacy/retention/", privacy.retention_edit, name="edit-retention"),
    path(f"{_BASE}privacy/upkeep/", privacy.upkeep_run, name="run-upkeep"),
    path(f"{_BASE}privacy/erase/", privacy.person_erase, name="erase"),
    path(f"{_BASE}privacy/export/", privacy.person_export, name="export-person"),
    path("reveal/", privacy.reveal, name="reveal"),
    path("audit/", accounts.audit_log, name="audit"),
    path("import/", files.import_upload, name="import"),
    path("import/<uuid:job_id>/", files.import_preview, name="preview"),
    path("export/", files.export_dialog, name="export"),
    path("export/file/", files.export_download, name="export-file"),
    path("jobs/<uuid:job_id>/", jobs.job_detail, name="job"),
    path("jobs/<uuid:job_id>/retry/", jobs.job_retry, name="retry-job"),
    path("jobs/<uuid:job_id>/cancel/", jobs.job_cancel, name="cancel-job"),
    path("jobs/<uuid:job_id>/undo/", files.import_undo, name="undo-job"),
    path("jobs/<uuid:job_id>/rejected/", files.import_rejected_rows, name="rejected"),
    path("jobs/<uuid:job_id>/trial/", captures.trial_detail, name="trial"),
    path("keys/", accounts.key_list, name="keys"),
    path("keys/new/", accounts.key_create, name="create-key"),
    path("keys/<uuid:key_id>/revoke/", accounts.key_revoke, name="revoke-key"),
    path("accounts/", accounts.account_list, name="accounts"),
    path("accounts/new/", accounts.account_add, name="add-account"),
    path(f"{_ACCOUNT}password/", accounts.account_set_password, name="set-password"),
    path(f"{_ACCOUNT}disable/", accounts.account_switch, {"enabled": False}, name="disable-account"),
    path(f"{_ACCOUNT}enable/", accounts.account_switch, {"enabled": True}, name="enable-account"),
]
