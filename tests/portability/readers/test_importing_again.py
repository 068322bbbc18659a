from tests.portability.helpers import contents, imported
from tests.support.agent import ok


def test_a_row_with_no_id_does_not_undo_an_edit(api, make_base):
    base, rows = make_base(embedding="fast"), ["Likes tea", "Has a cat"]
    imported(api, rows, base)
    ok(api.patch(f"bases/{base.id}/memories/{api.export(base.id)[0]['id']}/", {"content": "Likes coffee"}))

    assert imported(api, rows, base)["imported"] == 0
    assert contents(api, base) == ["Likes coffee", "Has a cat"]
