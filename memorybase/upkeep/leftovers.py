"""What a base's imports keep of their files, where rows are not filed under anyone's id."""

import json
import re
from collections import Counter

from django.db import transaction

from memorybase.bases.models import MemoryBase
from memorybase.inputs import Scoped
from memorybase.jobs.models import Job
from memorybase.transfer import importing, uploads
from memorybase.transfer.models import Rejections


def _mention(whom: Scoped) -> re.Pattern[str]:
    """A row that could not be read may have the id in any field, and as JSON inside a JSON string."""
    spellings = {str(whom.user_id or whom.agent_id)}
    for _ in range(2):
        spellings |= {
            json.dumps(text, ensure_ascii=plain)[1:-1] for text in spellings for plain in (True, False)
        }
    either = "|".join(map(re.escape, spellings))
    return re.compile(rf"(?:(?<=\\[nrt])|(?<![\w-]))(?:{either})(?![\w-])")


def _may_be_anyones(line: str) -> bool:
    """An archive's message or version names only its session or its memory."""
    return '"part_of_archive"' in line and r"\"user_id\"" not in line


def _drop_rejected(base: MemoryBase, mention: re.Pattern[str]) -> int:
    count, batches = 0, Rejections.objects.filter(job__base=base)
    for batch_id in list(batches.values_list("id", flat=True)):
        with transaction.atomic():
            for batch in batches.filter(id=batch_id):
                lines = batch.lines.split("\n")[:-1]
                kept = [f"{line}\n" for line in lines if not (mention.search(line) or _may_be_anyones(line))]
                if len(kept) < len(lines):
                    count, batch.lines = count + len(lines) - len(kept), "".join(kept)
                    batch.save() if kept else batch.delete()
    return count


def _drop_quotes(base: MemoryBase, mention: re.Pattern[str]) -> None:
    """A dry run's result shows the file's first rows."""
    for job in base.jobs.filter(kind=importing.KIND, dry_run=True, state=Job.State.SUCCEEDED):
        rows = job.result["preview"]
        kept = [row for row in rows if not mention.search(json.dumps(row, ensure_ascii=False))]
        if kept != rows:
            base.jobs.filter(id=job.id).update(result={**job.result, "preview": kept})


def drop_leftovers(base: MemoryBase, whom: Scoped) -> Counter[str]:
    """A file that waits may hold anyone, so all go but those of imports that are running."""
    previews, mention = base.jobs.filter(kind=importing.PREVIEW), _mention(whom)
    files = uploads.discard(previews | base.jobs.filter(kind=importing.KIND).exclude(state__in=Job.OPEN))
    previews.only("id").delete()
    _drop_quotes(base, mention)
    return Counter(uploads=files, rejected_rows=_drop_rejected(base, mention))
