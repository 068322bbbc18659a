"""What the tests of the LangGraph store share."""

USERS = ("memories", "*")


def keys(found):
    return [item.key for item in found]
