from tests.support.agent import ok


def flags(base):
    """The text of each outdated memory, with that of the later one."""
    texts = dict(base.memories.values_list("id", "content"))
    return {each.content: texts[each.outdated_by] for each in base.memories.exclude(outdated_by=None)}


def open_pairs(api, base):
    reviews = ok(api.get(f"bases/{base.id}/review/"))["results"]
    return {review["old"]["content"]: review["new"]["content"] for review in reviews}
