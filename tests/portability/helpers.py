"""Imports and exports through the REST API. Jobs are worked on in the test's own thread."""

import io
import json
import zipfile

from memorybase.jobs.worker import run_job
from tests.support.agent import ok


def worked(api, response):
    job = ok(response)
    run_job(job["id"])
    return ok(api.get(f"jobs/{job['id']}/"))


def import_job(api, data, base=None, **fields):
    return worked(api, api.upload(f"bases/{f'{base.id}/' if base else ''}import/", data, **fields))


def imported(api, data, base=None, **fields):
    job = import_job(api, data, base, **fields)
    assert job["state"] == "succeeded", job["error"]
    return job["result"]


def downloaded(response):
    assert response.status_code == 200, response.content
    return b"".join(response.streaming_content)


def exported(api, base_id, format="zip", query=""):
    return downloaded(api.get(f"bases/{f'{base_id}/' if base_id else ''}export.{format}?{query}"))


def lines(data):
    return [json.loads(line) for line in data.split(b"\n") if line]


def members(data):
    with zipfile.ZipFile(io.BytesIO(data)) as zipped:
        return {name: zipped.read(name) for name in zipped.namelist()}


def packed(files):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as zipped:
        for name, data in files.items():
            zipped.writestr(name, data)
    return buffer.getvalue()


def edited(data, part, change):
    """The archive after `change` has been given the rows of one part."""
    files, name = members(data), f"base-1/{part}.jsonl"
    change(rows := lines(files[name]))
    return packed(files | {name: "".join(json.dumps(row) + "\n" for row in rows)})


def contents(api, base):
    return [memory["content"] for memory in api.export(base.id)]
