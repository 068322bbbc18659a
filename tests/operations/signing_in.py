"""Signs in to a server that is a process."""

import re


def sign_in(client, username, password, headers=None, path="/login/"):
    """The cookie is sent by hand, since a client withholds a secure one from a proxy's plain connection."""
    page = client.get(path, headers=headers)
    token = re.search(r'name="csrfmiddlewaretoken" value="(\w+)"', page.text)[1]
    cookie = {"Cookie": f"memorybase_csrf={page.cookies['memorybase_csrf']}"}
    form = {"username": username, "password": password, "csrfmiddlewaretoken": token}
    return client.post(path, data=form, headers=cookie | (headers or {}))
