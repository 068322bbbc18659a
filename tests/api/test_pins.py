"""`pinned` and `outdated_by`, as they are written, listed, exported and imported."""

import pytest

from tests.portability.helpers import exported, imported
from tests.support.agent import ok
from tests.support.timelines import store_timeline


@pytest.fixture
def base(make_base):
    return make_base(embedding="fast")


def test_a_pin_is_written_listed_and_edited_without_a_new_version(api, base):
    drafts = [{"content": "Ada uses a wheelchair", "pinned": True}, "Ada collects stamps"]
    pinned, plain = api.remember_all(base, drafts, user_id="ada")
    assert (pinned["pinned"], plain["pinned"], plain["outdated_by"]) == (True, False, None)
    assert api.listed(base, "pinned=true") == api.found(base, "Ada", user_id="ada", filters={"pinned": True})
    assert api.listed(base, "pinned=false") == [plain["content"]]

    path = f"bases/{base.id}/memories/{plain['id']}/"
    assert ok(api.patch(path, {"pinned": True})) == plain | {"pinned": True} == ok(api.get(path))
    assert ok(api.patch(path, {"content": "Ada collects coins"}))["pinned"]
    assert ok(api.post(f"{path}restore/", {"version": 1}))["pinned"]
    assert not ok(api.patch(path, {"content": "Ada collects maps", "pinned": False}))["pinned"]
    assert api.patch(path, {"outdated_by": pinned["id"]}).status_code == 400


def test_a_duplicate_adds_a_pin_and_a_key_keeps_it_unless_it_is_named(api, base):
    pins = [api.remember(base, "Tea", **fields)["pinned"] for fields in ({}, {"pinned": True}, {})]
    assert pins == [False, True, True]

    writes = [{"pinned": True}, {}, {"pinned": False}]
    assert [api.remember(base, "Oslo", key="home", **each)["pinned"] for each in writes] == [
        True,
        True,
        False,
    ]


def test_an_unshared_duplicate_cannot_pin_a_shared_memory(api, base):
    api.remember(base, "We close at five", shared=True)

    again = api.remember(base, "We close at five", pinned=True)

    assert not again["pinned"] and "pinned" in again["warnings"][0]


@pytest.mark.parametrize("format", ["json", "jsonl", "csv", "zip"])
def test_an_export_carries_both(api, base, make_base, format):
    old, new = store_timeline(api, base, {"content": "Tea", "pinned": True}, "Coffee", link="outdated_by")
    target = make_base("Other", embedding="fast")

    imported(api, exported(api, base.id, format), target, filename=f"export.{format}")

    marks = [(row["id"], row["outdated_by"], row["pinned"], row["metadata"]) for row in api.export(target.id)]
    assert marks == [(old, new, True, {}), (new, None, False, {})]


def test_a_table_of_your_own_can_pin(api, base):
    imported(api, b"content,user_id,pinned\nTea,ada,TRUE\nCoffee,ada,\n", base, filename="mine.csv")

    assert api.listed(base, "pinned=true") == ["Tea"]
