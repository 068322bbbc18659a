"""A client of the REST API, as the tests use it."""

import json

from django.core.files.uploadedfile import SimpleUploadedFile
from django.test import Client

PASSWORD = "a long test passphrase"


class Agent:
    """Paths are relative to /api/v1/. Bytes are sent as they are, and anything else as JSON."""

    def __init__(self, key):
        self.key = key
        self.client = Client(headers={"Authorization": f"Bearer {key}"}, enforce_csrf_checks=True)

    def request(self, method, path, body=None, headers=None):
        data = b"" if body is None else body if isinstance(body, bytes) else json.dumps(body)
        return self.client.generic(method, f"/api/v1/{path}", data, "application/json", headers=headers)

    def get(self, path):
        return self.request("GET", path)

    def post(self, path, body=None, headers=None):
        return self.request("POST", path, body, headers)

    def put(self, path, body):
        return self.request("PUT", path, body)

    def patch(self, path, body):
        return self.request("PATCH", path, body)

    def delete(self, path):
        return self.request("DELETE", path)

    def upload(self, path, data, filename="memories.json", headers=None, **fields):
        data = data if isinstance(data, bytes) else json.dumps(data).encode()
        form = {"file": SimpleUploadedFile(filename, data), **fields}
        return self.client.post(f"/api/v1/{path}", form, headers=headers)

    def remember(self, base, content, **fields):
        return ok(self.post(f"bases/{base.id}/memories/", {"content": content, **fields}))

    def remember_all(self, base, memories, **shared):
        drafts = [{**shared, **(m if isinstance(m, dict) else {"content": m})} for m in memories]
        return ok(self.post(f"bases/{base.id}/memories/", {"memories": drafts}))["results"]

    def search(self, base, query, **fields):
        return ok(self.post(f"bases/{base.id}/search/", {"query": query, **fields}))["results"]

    def found(self, base, query, **fields):
        return [hit["content"] for hit in self.search(base, query, **fields)]

    def listed(self, base, filters=""):
        return [
            memory["content"] for memory in ok(self.get(f"bases/{base.id}/memories/?{filters}"))["results"]
        ]

    def export(self, base_id):
        response = self.get(f"bases/{base_id}/export.json")
        assert response.status_code == 200, response.content
        return json.loads(b"".join(response.streaming_content))


def ok(response):
    assert 200 <= response.status_code < 300, response.content
    return response.json()
