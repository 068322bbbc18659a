import asyncio
from contextlib import ExitStack

import pytest
from anyio.from_thread import start_blocking_portal

from tests.support.mcp_client import over_http


class Assistant:
    """The SDK's own client, called from synchronous tests."""

    def __init__(self, portal, client):
        self.portal, self.client = portal, client

    def tools(self):
        return {tool.name: tool for tool in self.portal.call(self.client.list_tools).tools}

    def raw(self, tool, **arguments):
        return self.portal.call(self.client.call_tool, tool, arguments)

    def call(self, tool, **arguments):
        result = self.raw(tool, **arguments)
        assert not result.is_error, result.content[0].text
        return result.structured_content

    def refused(self, tool, **arguments):
        result = self.raw(tool, **arguments)
        assert result.is_error, result.structured_content
        return result.content[0].text

    def contents(self, tool, **arguments):
        return [memory["content"] for memory in self.call(tool, **arguments)["results"]]

    def at_once(self, tool, calls):
        async def gather():
            return await asyncio.gather(*(self.client.call_tool(tool, arguments) for arguments in calls))

        return self.portal.call(gather)


@pytest.fixture
def enter():
    """Takes an asynchronous context manager that gives a client."""
    with start_blocking_portal() as portal, ExitStack() as stack:
        yield lambda opening: Assistant(
            portal, stack.enter_context(portal.wrap_async_context_manager(opening))
        )


@pytest.fixture
def assistant(served, enter):
    """Takes a key's permission and bounds."""
    return lambda *permission, **bounds: enter(
        over_http(f"{served.url}/mcp", served.key(*permission, **bounds))
    )
