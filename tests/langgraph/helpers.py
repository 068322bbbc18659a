USERS = ("memories", "*")


def keys(found):
    return [item.key for item in found]
