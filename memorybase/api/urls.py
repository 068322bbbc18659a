from csp.constants import SELF, UNSAFE_INLINE
from csp.decorators import csp_update
from django.urls import include, path, re_path, register_converter
from django.urls.converters import UUIDConverter
from drf_spectacular.views import SpectacularAPIView, SpectacularSwaggerSplitView

from memorybase.api import (
    agents,
    audit,
    bases,
    failures,
    files,
    health,
    hosted,
    insight,
    jobs,
    keys,
    managing,
    memories,
    questions,
    review,
    search,
    sessions,
    strategies,
    templates,
    upkeep,
    working,
)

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
    path(f"{B}search/", search.Search.as_view()),
    path(f"{B}memories/", memories.Memories.as_view()),
    path(f"{B}capture/", memories.Capture.as_view()),
    path(f"{S}messages/", sessions.Messages.as_view()),
    path(f"{S}context/", sessions.Context.as_view()),
    path(f"{S}search/", sessions.MessageSearch.as_view()),
    path(f"{S}end/", sessions.End.as_view()),
    path(f"{S}begin/", working.Begin.as_view()),
    path(f"{S}tool/", working.Tool.as_view()),
    path(f"{S}finish/", working.Finish.as_view()),
    path(f"{S}working/", working.Working.as_view()),
    path(f"{S}storage/", working.Items.as_view()),
    path(f"{S}storage/<path:key>/", working.Item.as_view()),
    path(f"{S}actions/", working.Actions.as_view()),
    path(f"{S}interactions/", working.Interactions.as_view()),
    path(f"{S}reflection/", working.Reflection.as_view()),
    path(f"{S}suggestion/", working.Suggestion.as_view()),
    path(S, sessions.Session.as_view()),
    path(f"{B}sessions/", sessions.Sessions.as_view()),
    path(f"{B}agents/", agents.Agents.as_view()),
    path(f"{B}agents/<path:agent_id>/", agents.Agent.as_view()),
    path(M, memories.Memory.as_view()),
    path(f"{M}history/", memories.History.as_view()),
    path(f"{M}restore/", memories.Restore.as_view()),
    path("bases/", bases.Bases.as_view()),
    path(B, bases.Base.as_view()),
    path(f"{B}strategies/", strategies.Strategies.as_view()),
    path(f"{B}strategies/<id:strategy_id>/", strategies.Strategy.as_view()),
    path(f"{B}review/", review.Reviews.as_view()),
    path(f"{B}review/<id:review_id>/", review.Review.as_view()),
    path(f"{B}hosted/", hosted.Standing.as_view()),
    path(f"{B}reconcile/", hosted.Reconcile.as_view()),
    path(f"{B}pull/", hosted.Pull.as_view()),
    path(f"{B}preview/", upkeep.Preview.as_view()),
    path(f"{B}upkeep/", upkeep.Upkeep.as_view()),
    path(f"{B}erase/", upkeep.Erase.as_view()),
    path(f"{B}person.json", upkeep.PersonalData.as_view()),
    path("audit/", audit.Audit.as_view()),
    path("templates/", templates.Templates.as_view()),
    path("recall/", search.Recall.as_view()),
    path(f"{B}recall/", search.BaseRecall.as_view()),
    path("insight/", insight.Insight.as_view()),
    path(f"{B}insight/", insight.BaseInsight.as_view()),
    path("misses/", insight.Misses.as_view()),
    path(f"{B}misses/", insight.BaseMisses.as_view()),
    path(f"{B}misses/dismiss/", insight.Dismiss.as_view()),
    path(f"{B}feedback/", insight.Feedback.as_view()),
    path(f"{B}diagnose/", insight.Diagnose.as_view()),
    path(f"{B}questions/", questions.Questions.as_view()),
    path(f"{B}questions/import/", questions.ImportQuestions.as_view()),
    path(f"{B}questions/<id:question_id>/", questions.Question.as_view()),
    path(f"{B}evaluate/", questions.Evaluate.as_view()),
    path(f"{B}evaluations/", questions.Evaluations.as_view()),
    path(f"{B}evaluations/<id:evaluation_id>/", questions.Evaluation.as_view()),
    path(f"{B}configure/", bases.Configure.as_view()),
    path(f"{B}memories/bulk/", managing.Bulk.as_view()),
    path(f"{M}diff/", managing.Diff.as_view()),
    path(f"{B}scopes/", managing.Scopes.as_view()),
    path("profiles/", search.Profiles.as_view()),
    *(path(f"{B}export.{name}", view.as_view()) for name, view in files.EXPORTS.items()),
    *(path(f"bases/export.{name}", view.as_view()) for name, view in files.EXPORTS_OF_ALL.items()),
    path(f"{B}import/", files.Import.as_view()),
    path("bases/import/", files.ImportAsBase.as_view()),
    path("keys/", keys.Keys.as_view()),
    path("keys/<id:key_id>/", keys.Key.as_view()),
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
    path("api/agents/<path:agent_id>/memory/ltm", agents.LongTerm.as_view()),
    path("healthz", health.healthz),
    path("metrics", health.metrics),
    re_path(r"^api/", failures.no_route),
]
