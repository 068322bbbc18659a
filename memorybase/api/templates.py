from typing_extensions import TypedDict

from memorybase.api.endpoint import Endpoint, Operation
from memorybase.api.paging import Page, Paging, page_of_list
from strategies.templates import TEMPLATES, Template


class TemplateStrategyBody(TypedDict):
    type: str
    prompt: str | None


class TemplateBody(TypedDict):
    id: str
    name: str
    description: str
    strategies: list[TemplateStrategyBody]


def _describe(template: Template) -> TemplateBody:
    return {
        "id": template.id,
        "name": template.name,
        "description": template.description,
        "strategies": [{"type": kind, "prompt": prompt} for kind, prompt in template.strategies],
    }


class Templates(Endpoint):
    @Operation(
        "List the templates that a base can start from",
        "read",
        {200: Page[TemplateBody]},
        query=Paging,
        layers=(),
    )
    def get(self, query: Paging) -> Page[TemplateBody]:
        return page_of_list(self.request, query, list(TEMPLATES.values()), _describe, key="id")
