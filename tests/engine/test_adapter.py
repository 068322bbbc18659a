"""What the rest of the code relies on the adapter for."""

import os
import subprocess
import sys

from django.conf import settings

from memorybase.engine.llm_errors import timeout_error

LOCAL_BOOKKEEPING = """
import sys, django
django.setup()
from memorybase.engine import adapter; from memorybase.engine import sync
from memorybase.memories.models import MemoryBase
adapter.engine_for(MemoryBase()).on_memories_changed([1])
sync.sync_before_export(MemoryBase())
print("mem0" in sys.modules)
"""


def test_only_adding_searching_and_exporting_import_mem0(tmp_path):
    environment = {
        **os.environ,
        "DJANGO_SETTINGS_MODULE": "memorybase.site.settings",
        "MEMORYBASE_DATA_DIR": str(tmp_path),
    }

    output = subprocess.check_output([sys.executable, "-c", LOCAL_BOOKKEEPING], env=environment, text=True)

    assert output == "False\n"


def test_an_llms_remedy_reads_as_a_clause_and_as_a_sentence():
    error = timeout_error()

    assert error.detail == (
        f"The LLM did not answer within {settings.LLM_TIMEOUT} s. "
        "The messages are kept: check its server or raise MEMORYBASE_LLM_TIMEOUT, then retry the job."
    )
    assert error.remedy_sentence == "Check its server or raise MEMORYBASE_LLM_TIMEOUT."
    assert error.remedy_sentence.translated(str) == error.remedy_sentence
