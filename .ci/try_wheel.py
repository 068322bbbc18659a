"""Uses an installed Memorybase as a newcomer would. The argument is the folder that holds its command."""

import json
import re
import sys
from pathlib import Path

import httpx

from tools.server import Server

MEMORY = "Ada prefers to be contacted by email."


def write_search_and_export(server: Server) -> None:
    headers = {"Authorization": f"Bearer {server.create_key()}"}
    with httpx.Client(base_url=f"{server.url}/api/v1/", headers=headers, timeout=90) as api:
        base = f"bases/{api.post('bases/', json={'name': 'Wheel'}).raise_for_status().json()['id']}"
        api.post(f"{base}/memories/", json={"content": MEMORY}).raise_for_status()
        found = api.post(f"{base}/search/", json={"query": "How should we contact Ada?"}).raise_for_status()
        assert [hit["content"] for hit in found.json()["results"]] == [MEMORY], found.text
        exported = api.get(f"{base}/export.json").raise_for_status().json()
        assert [memory["content"] for memory in exported] == [MEMORY], exported
        assert json.loads(server.run("export", "Wheel", "-").stdout) == exported

        # The extractors read data files and the readers' weights, which the wheel must carry.
        messages = [{"role": "user", "content": "I live in Lisbon, and I love green tea."}]
        job = api.post(f"{base}/capture/?wait=60", json={"messages": messages}).raise_for_status().json()
        assert job["state"] == "succeeded" and job["result"]["memories"], job


def fetch_pages(server: Server) -> None:
    with httpx.Client(base_url=server.url, follow_redirects=True) as browser:
        for path in ("/", str(server.setup_link), "/api/v1/docs/"):
            assets = re.findall(r'"(/static/[^"]+)"', browser.get(path).raise_for_status().text)
            assert assets, f"{path} names no static file"
            for asset in assets:
                browser.get(asset).raise_for_status()
        assert browser.get("/").url.path.endswith("/login/")
        assert "Chart.js" in browser.get("/static/vendor/chart.js/chart.umd.min.js").text
        assert "/api/v1/bases/" in browser.get("/api/v1/schema/").raise_for_status().text


def read_in_chinese(server: Server) -> None:
    """Reads a sentence of a page and one of an error. The wheel must carry their catalogue compiled."""
    with httpx.Client(headers={"Accept-Language": "zh-CN"}) as browser:
        page = browser.get(link := str(server.setup_link)).text
        assert '<html lang="zh-hans"' in page and "欢迎使用 Memorybase" in page, page
        form = {"csrfmiddlewaretoken": browser.cookies["memorybase_csrf"], "password": "a", "repeated": "b"}
        assert "两次输入的密码不一致。" in browser.post(link, data=form).text


with Server("--demo", programs=Path(sys.argv[1])) as installed:
    write_search_and_export(installed)
    fetch_pages(installed)
    read_in_chinese(installed)
    assert installed.stop() == 0 and "Traceback" not in installed.output, installed.output
print("The installed wheel writes, searches, captures, exports and serves its pages in both languages.")
