"""A client of the dashboard that fills in forms as a browser would."""

import re
from html import unescape
from html.parser import HTMLParser

from django.test import Client
from django.urls import reverse


def url(route, *arguments):
    return reverse(f"dashboard:{route}", args=arguments)


class _Fields(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.values, self.open = {}, None
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        given = dict(attributes)
        name = given.get("name")
        if tag in ("textarea", "select"):
            self.open, self.values[name] = name, []
        elif tag == "option" and ("selected" in given or not self.values[self.open]):
            self.values[self.open] = [given["value"]]
        elif tag == "input" and name and (given["type"] not in ("radio", "checkbox") or "checked" in given):
            value = given.get("value", "on" if given["type"] == "checkbox" else "")
            self.values.setdefault(name, []).append(re.sub("[\r\n]", "", value))

    def handle_data(self, data):
        if self.lasttag == "textarea" and self.open:
            self.values[self.open] = [re.sub(r"\r\n|\r|\n", "\r\n", data.removeprefix("\n"))]

    def handle_endtag(self, tag):
        if tag in ("textarea", "select"):
            self.open = None


class Visitor(Client):
    def __init__(self, account=None):
        super().__init__(headers={"HX-Request": "true"})
        if account:
            self.force_login(account)

    def read(self, route, *arguments, **query):
        response = self.get(url(route, *arguments), query)
        assert response.status_code == 200
        return response.text

    def form(self, route, *arguments, **query):
        return _Fields(self.read(route, *arguments, **query)).values

    def submit(self, route, *arguments, **typed):
        return self.post(url(route, *arguments), self.form(route, *arguments) | typed, follow=True)


def fields_of(response):
    """What the form in an answer would send if it were submitted as it stands."""
    return _Fields(response.text).values


def words(html):
    """The text of a page, on one line."""
    return " ".join(unescape(re.sub(r"<[^>]*>", " ", html)).split())


def errors(response):
    """Each error, by the name of the field that it stands beside."""
    return dict(
        re.findall(r'<p class="error" id="(?:id_|search-|filter-)(.+?)_error"[^>]*>(.*?)<', response.text)
    )
