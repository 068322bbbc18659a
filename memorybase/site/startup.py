"""What the server and a worker both need before they take any work."""

import threading

from memorybase import engine
from memorybase.engine import llm
from memorybase.retrieval import eviction
from memorybase.site import database, loading, logs
from memorybase.upkeep import schedule


def prepare() -> None:
    threading.excepthook = logs.log_thread_failure
    llm.check_configuration()
    schedule.check()
    database.migrate()
    with loading.for_good():
        engine.warm_up()
    eviction.watch()
