"""Rules about the shape of the code that import-linter cannot state."""

import ast
from graphlib import TopologicalSorter
from pathlib import Path

import grimp
import pytest
from django.apps import apps

from memorybase.core.errors import Problem

ROOT = Path(__file__).parents[1]
SOURCE = ("memorybase", "strategies", "metrics")
INTERFACES_AND_CLIENTS = {"site", "dashboard", "api", "mem0_api", "mcp", "client.py", "langgraph"}


@pytest.fixture(scope="module")
def imports():
    """Each module, with the modules of ours that it imports at run time, in a function or at its top."""
    graph = grimp.build_graph(
        *SOURCE, "tests", "benchmarks", "tools", exclude_type_checking_imports=True, cache_dir=None
    )
    return {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}


def package_of(module):
    return module.partition(".")[0]


def test_no_modules_import_each_other_in_a_circle(imports):
    source = {module: imported for module, imported in imports.items() if package_of(module) in SOURCE}
    assert len(list(TopologicalSorter(source).static_order())) == len(source)


def test_a_migration_imports_only_field_classes_and_frozen_helpers(imports):
    imported = set().union(*(imports[module] for module in imports if ".migrations." in module))
    assert imported == {
        "memorybase.core.migration_helpers",
        "memorybase.privacy.fields",
        "memorybase.search.fields",
    }
    # The helpers need these two only to say what is wrong with pgvector.
    assert imports["memorybase.core.migration_helpers"] <= {
        "memorybase.core.errors",
        "memorybase.core.messages",
    }


def test_nothing_imports_a_test_module_or_a_conftest(imports):
    pairs = [(module, other) for module, imported in imports.items() for other in imported]
    assert [pair for pair in pairs if pair[1].rpartition(".")[2].startswith(("test_", "conftest"))] == []


def test_tests_benchmarks_and_tools_keep_apart(imports):
    allowed = {"tests": {"tests", "tools"}, "benchmarks": {"benchmarks", "tools"}, "tools": {"tools"}}
    assert [
        (module, other)
        for module, imported in imports.items()
        for other in imported
        if package_of(other) not in {*SOURCE, *allowed.get(package_of(module), ())}
    ] == []


def test_each_folder_of_tests_mirrors_a_package():
    folders = {path.parent.relative_to(ROOT / "tests") for path in (ROOT / "tests").rglob("test_*.py")}
    packages = {path.parent.relative_to(ROOT / "memorybase") for path in (ROOT / "memorybase").rglob("*.py")}
    assert set(map(str, folders - packages)) <= {"metrics", "released", "strategies"}


def test_the_stored_app_labels_stay():
    """Tables, migrations and backups are named by these, whatever the packages are called."""
    with_tables = {
        config.label: config.name
        for config in apps.get_app_configs()
        if package_of(config.name) in SOURCE and config.models
    }
    assert with_tables == {
        "access": "memorybase.accounts",
        "agent_sessions": "memorybase.sessions",
        "api": "memorybase.api",
        "bases": "memorybase.memories",
        "compat": "memorybase.mem0_api",
        "hosted": "memorybase.engine.hosted",
        "insight": "memorybase.insight",
        "jobs": "memorybase.jobs",
        "memories": "memorybase.capture",
        "metrics": "metrics",
        "operations": "memorybase.site",
        "privacy": "memorybase.privacy",
        "retrieval": "memorybase.search",
        "strategies": "strategies",
        "transfer": "memorybase.portability",
        "upkeep": "memorybase.erasure",
    }


def calls_below_the_interfaces():
    for path in (ROOT / "memorybase").rglob("*.py"):
        place = path.relative_to(ROOT / "memorybase")
        if place.parts[0] not in INTERFACES_AND_CLIENTS and "migrations" not in place.parts:
            for node in ast.walk(ast.parse(path.read_bytes())):
                if isinstance(node, ast.Call):
                    yield f"{place}:{node.lineno}", ast.unparse(node.func), node


def is_sentence(node):
    is_text = isinstance(node, ast.Constant) and isinstance(node.value, str)
    return (is_text or isinstance(node, ast.JoinedStr)) and " " in ast.unparse(node)


def test_an_error_that_a_page_may_show_is_a_message():
    """A plain string would stay English on a Chinese page, and nothing else would notice."""

    def with_subclasses(kind):
        return {kind.__name__}.union(*map(with_subclasses, kind.__subclasses__()))

    problems = with_subclasses(Problem) | {"Invalid.field"}
    raised = [(place, call) for place, name, call in calls_below_the_interfaces() if name in problems]
    assert len(raised) > 100
    assert [place for place, call in raised if any(map(is_sentence, call.args))] == []


def test_a_messages_code_is_never_an_f_string():
    """gettext could not find it, and braces in a user's text would be read as placeholders."""
    made = [(place, call) for place, name, call in calls_below_the_interfaces() if name == "Message"]
    assert len(made) > 100
    assert [place for place, call in made if isinstance(call.args[0], ast.JoinedStr | ast.BinOp)] == []
