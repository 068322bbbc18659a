"""The URLs of the REST API, of its OpenAPI schema and of its docs."""

from csp.constants import SELF, UNSAFE_INLINE
from csp.decorators import csp_update
from django.urls import include, path, re_path, register_converter
from django.urls.converters import UUIDConverter
from drf_spectacular.views import SpectacularAPIView, SpectacularSwaggerSplitView

from memorybase.api import errors
from memorybase.api.views import accounts, bases, files, insight, jobs, memories, sessions

app_name = "api"


class IdConverter(UUIDConverter):
    """Matches a UUID in either case, since some languages print one in capitals."""

    regex = UUIDConverter.regex.replace("a-f", "a-fA-F")


register_converter(IdConverter, "id")

_BASE = "bases/<id:base_id>/"
_MEMORY = f"{_BASE}memories/<id:memory_id>/"
_SESSION = f"{_BASE}sessions/<str:session_id>/"

# Routes are tried in order, so the busiest come first.
ROUTES = [
    path(f"{_BASE}search/", memories.Search.as_view()),
    path(f"{_BASE}memories/", memories.Memories.as_view()),
    path(f"{_BASE}capture/", memories.Capture.as_view()),
    path(f"{_SESSION}messages/", sessions.Messages.as_view()),
    path(f"{_SESSION}context/", sessions.Context.as_view()),
    path(f"{_SESSION}search/", sessions.MessageSearch.as_view()),
    path(f"{_SESSION}end/", sessions.End.as_view()),
    path(f"{_SESSION}begin/", sessions.Begin.as_view()),
    path(f"{_SESSION}tool/", sessions.Tool.as_view()),
    path(f"{_SESSION}finish/", sessions.Finish.as_view()),
    path(f"{_SESSION}working/", sessions.Working.as_view()),
    path(f"{_SESSION}storage/", sessions.Items.as_view()),
    path(f"{_SESSION}storage/<path:key>/", sessions.Item.as_view()),
    path(f"{_SESSION}actions/", sessions.Actions.as_view()),
    path(f"{_SESSION}interactions/", sessions.Interactions.as_view()),
    path(f"{_SESSION}reflection/", sessions.Reflection.as_view()),
    path(f"{_SESSION}suggestion/", sessions.Suggestion.as_view()),
    path(_SESSION, sessions.Session.as_view()),
    path(f"{_BASE}sessions/", sessions.Sessions.as_view()),
    path(f"{_BASE}user-profile/", sessions.UserProfile.as_view()),
    path(f"{_BASE}agents/", sessions.Agents.as_view()),
    path(f"{_BASE}agents/<path:agent_id>/", sessions.Agent.as_view()),
    path(_MEMORY, memories.Memory.as_view()),
    path(f"{_MEMORY}history/", memories.History.as_view()),
    path(f"{_MEMORY}restore/", memories.Restore.as_view()),
    path("bases/", bases.Bases.as_view()),
    path(_BASE, bases.Base.as_view()),
    path(f"{_BASE}strategies/", bases.Strategies.as_view()),
    path(f"{_BASE}strategies/<id:strategy_id>/", bases.Strategy.as_view()),
    path(f"{_BASE}review/", memories.Reviews.as_view()),
    path(f"{_BASE}review/<id:review_id>/", memories.Review.as_view()),
    path(f"{_BASE}hosted/", bases.Standing.as_view()),
    path(f"{_BASE}reconcile/", bases.Reconcile.as_view()),
    path(f"{_BASE}pull/", bases.Pull.as_view()),
    path(f"{_BASE}preview/", bases.Preview.as_view()),
    path(f"{_BASE}upkeep/", bases.Upkeep.as_view()),
    path(f"{_BASE}erase/", bases.Erase.as_view()),
    path(f"{_BASE}person.json", bases.PersonalData.as_view()),
    path("audit/", accounts.Audit.as_view()),
    path("templates/", bases.Templates.as_view()),
    path("recall/", memories.Recall.as_view()),
    path(f"{_BASE}recall/", memories.BaseRecall.as_view()),
    path("insight/", insight.Insight.as_view()),
    path(f"{_BASE}insight/", insight.BaseInsight.as_view()),
    path("misses/", insight.Misses.as_view()),
    path(f"{_BASE}misses/", insight.BaseMisses.as_view()),
    path(f"{_BASE}misses/dismiss/", insight.Dismiss.as_view()),
    path(f"{_BASE}feedback/", insight.Feedback.as_view()),
    path(f"{_BASE}diagnose/", insight.Diagnose.as_view()),
    path(f"{_BASE}questions/", insight.Questions.as_view()),
    path(f"{_BASE}questions/import/", insight.ImportQuestions.as_view()),
    path(f"{_BASE}questions/<id:question_id>/", insight.Question.as_view()),
    path(f"{_BASE}evaluate/", insight.Evaluate.as_view()),
    path(f"{_BASE}evaluations/", insight.Evaluations.as_view()),
    path(f"{_BASE}evaluations/<id:evaluation_id>/", insight.Evaluation.as_view()),
    path(f"{_BASE}configure/", bases.Configure.as_view()),
    path(f"{_BASE}memories/bulk/", memories.Bulk.as_view()),
    path(f"{_MEMORY}diff/", memories.Diff.as_view()),
    path(f"{_BASE}scopes/", memories.Scopes.as_view()),
    path("profiles/", memories.Profiles.as_view()),
    *(path(f"{_BASE}export.{name}", view.as_view()) for name, view in files.EXPORT_VIEWS.items()),
    *(path(f"bases/export.{name}", view.as_view()) for name, view in files.EXPORT_ALL_VIEWS.items()),
    path(f"{_BASE}import/", files.Import.as_view()),
    path("bases/import/", files.ImportAsBase.as_view()),
    path("keys/", accounts.Keys.as_view()),
    path("keys/<id:key_id>/", accounts.Key.as_view()),
    path("jobs/", jobs.Jobs.as_view()),
    path("jobs/<id:job_id>/", jobs.Job.as_view()),
    path("jobs/<id:job_id>/retry/", jobs.Retry.as_view()),
    path("jobs/<id:job_id>/cancel/", jobs.Cancel.as_view()),
    path("jobs/<id:job_id>/undo/", jobs.Undo.as_view()),
    path("jobs/<id:job_id>/rejected/", files.Rejected.as_view()),
]

# Swagger UI styles its elements inline.
_docs = csp_update({"style-src": [SELF, UNSAFE_INLINE]})(
    SpectacularSwaggerSplitView.as_view(url_name="api:schema")
)

urlpatterns = [
    path("api/v1/", include(ROUTES)),
    path("api/v1/schema/", SpectacularAPIView.as_view(), name="schema"),
    path("api/v1/docs/", _docs, name="docs"),
    path("api/agents/<path:agent_id>/memory/ltm", sessions.LongTerm.as_view()),
    re_path(r"^api/", errors.route_not_found),
]
