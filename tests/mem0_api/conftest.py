import pytest

from tests.support.mem0_clients import Wire


@pytest.fixture
def base(make_base):
    return make_base(embedding="fast")


@pytest.fixture
def make_wire(make_agent, base):
    def make(permission="write", base=base, **bounds):
        return Wire(make_agent(permission, base=str(base.id), **bounds))

    return make


@pytest.fixture
def wire(make_wire):
    return make_wire()


@pytest.fixture
def manager(make_wire):
    return make_wire("manage")
