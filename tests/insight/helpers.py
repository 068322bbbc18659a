from tests.support.agent import ok

FACTS = ["Ada is allergic to peanuts", "Ada lives in Lisbon", "Ada plays the cello on Sundays"]


def ask(api, base, query, **fields):
    """An agent's search. Gives its retrieval id."""
    return ok(api.post(f"bases/{base.id}/search/", {"query": query, **fields}))["retrieval_id"]
