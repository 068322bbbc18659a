from csp.constants import SELF, UNSAFE_INLINE
from csp.decorators import csp_update
from django.urls import include, path, re_path, register_converter
from django.urls.converters import UUIDConverter
from drf_spectacular.views import SpectacularAPIView, SpectacularSwaggerSplitView

from memorybase.api import errors
from memorybase.api.views import accounts, bases, files, insight, jobs, memories, sessions

app_name = "api"


class IdConverter(UUIDConverter):
    """Some languages print a UUID in capitals."""

    regex = UUIDConverter.regex.replace("a-f", "a-fA-F")


register_converter(IdConverter, "id")

B = "bases/<id:base_id>/"
M = f"{B}memories/<id:memory_id>/"
S = f"{B}sessions/<str:session_id>/"

# Routes are tried in order, so the busiest come first.
ROUTES = [
    path(f"{B}search/", memories.Search.as_view()),
    path(f"{B}memories/", memories.Memories.as_view()),
    path(f"{B}capture/", memories.Capture.as_view()),
    path(f"{S}messages/", sessions.Messages.as_view()),
    path(f"{S}context/", sessions.Context.as_view()),
    path(f"{S}search/", sessions.MessageSearch.as_view()),
    path(f"{S}end/", sessions.End.as_view()),
    path(f"{S}begin/", sessions.Begin.as_view()),
    path(f"{S}tool/", sessions.Tool.as_view()),
    path(f"{S}finish/", sessions.Finish.as_view()),
    path(f"{S}working/", sessions.Working.as_view()),
    path(f"{S}storage/", sessions.Items.as_view()),
    path(f"{S}storage/<path:key>/", sessions.Item.as_view()),
    path(f"{S}actions/", sessions.Actions.as_view()),
    path(f"{S}interactions/", sessions.Interactions.as_view()),
    path(f"{S}reflection/", sessions.Reflection.as_view()),
    path(f"{S}suggestion/", sessions.Suggestion.as_view()),
    path(S, sessions.Session.as_view()),
    path(f"{B}sessions/", sessions.Sessions.as_view()),
    path(f"{B}agents/", sessions.Agents.as_view()),
    path(f"{B}agents/<path:agent_id>/", sessions.Agent.as_view()),
    path(M, memories.Memory.as_view()),
    path(f"{M}history/", memories.History.as_view()),
    path(f"{M}restore/", memories.Restore.as_view()),
    path("bases/", bases.Bases.as_view()),
    path(B, bases.Base.as_view()),
    path(f"{B}strategies/", bases.Strategies.as_view()),
    path(f"{B}strategies/<id:strategy_id>/", bases.Strategy.as_view()),
    path(f"{B}review/", memories.Reviews.as_view()),
    path(f"{B}review/<id:review_id>/", memories.Review.as_view()),
    path(f"{B}hosted/", bases.Standing.as_view()),
    path(f"{B}reconcile/", bases.Reconcile.as_view()),
    path(f"{B}pull/", bases.Pull.as_view()),
    path(f"{B}preview/", bases.Preview.as_view()),
    path(f"{B}upkeep/", bases.Upkeep.as_view()),
    path(f"{B}erase/", bases.Erase.as_view()),
    path(f"{B}person.json", bases.PersonalData.as_view()),
    path("audit/", accounts.Audit.as_view()),
    path("templates/", bases.Templates.as_view()),
    path("recall/", memories.Recall.as_view()),
    path(f"{B}recall/", memories.BaseRecall.as_view()),
    path("insight/", insight.Insight.as_view()),
    path(f"{B}insight/", insight.BaseInsight.as_view()),
    path("misses/", insight.Misses.as_view()),
    path(f"{B}misses/", insight.BaseMisses.as_view()),
    path(f"{B}misses/dismiss/", insight.Dismiss.as_view()),
    path(f"{B}feedback/", insight.Feedback.as_view()),
    path(f"{B}diagnose/", insight.Diagnose.as_view()),
    path(f"{B}questions/", insight.Questions.as_view()),
    path(f"{B}questions/import/", insight.ImportQuestions.as_view()),
    path(f"{B}questions/<id:question_id>/", insight.Question.as_view()),
    path(f"{B}evaluate/", insight.Evaluate.as_view()),
    path(f"{B}evaluations/", insight.Evaluations.as_view()),
    path(f"{B}evaluations/<id:evaluation_id>/", insight.Evaluation.as_view()),
    path(f"{B}configure/", bases.Configure.as_view()),
    path(f"{B}memories/bulk/", memories.Bulk.as_view()),
    path(f"{M}diff/", memories.Diff.as_view()),
    path(f"{B}scopes/", memories.Scopes.as_view()),
    path("profiles/", memories.Profiles.as_view()),
    *(path(f"{B}export.{name}", view.as_view()) for name, view in files.EXPORT_VIEWS.items()),
    *(path(f"bases/export.{name}", view.as_view()) for name, view in files.EXPORT_ALL_VIEWS.items()),
    path(f"{B}import/", files.Import.as_view()),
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
