"""The routes of the REST API, by subject.

Clients see more of these modules than the URLs. The names of the views make the operation ids of the OpenAPI
schema. The names of the request and answer classes make its components. The docstrings of those classes and
of the views' methods are its descriptions.
"""
