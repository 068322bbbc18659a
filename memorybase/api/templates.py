from typing_extensions import TypedDict

from memorybase.api.endpoint import Endpoint, Operation
from memorybase.api.paging import Page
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
    @Operation("List the templates that a base can start from", "read", {200: Page[TemplateBody]})
    def get(self) -> Page[TemplateBody]:
        return {"count": len(TEMPLATES), "next": None, "results": [_describe(t) for t in TEMPLATES.values()]}
