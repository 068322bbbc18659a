"""The sample base of `serve --demo`, and an agent that searches it. Its shop and customers are made up."""

import itertools
import logging
import threading
import uuid

from django.conf import settings
from django.db import DatabaseError, transaction

from memorybase.accounts.accounts import DEMO_OWNER
from memorybase.accounts.caller import Caller
from memorybase.accounts.models import Account
from memorybase.core.errors import Problem
from memorybase.jobs.run import stopping
from memorybase.memories.bases import BaseRequest, create_base
from memorybase.memories.models import MemoryBase, MemoryType
from memorybase.memories.schemas import Draft
from memorybase.memories.write import remember
from memorybase.search.search import SearchRequest, recall

logger = logging.getLogger(__name__)

_FIRST_SEARCHES = 12
_PAUSE_SECONDS = 20

BASE_NAME = "Sample: bike shop assistant"
BASE_DESCRIPTION = (
    "Made-up customers of a made-up shop. A sample agent searches it while the server runs with --demo. "
    "Delete it whenever you like."
)

_FACT, _PREFERENCE, _SUMMARY = MemoryType.FACT, MemoryType.USER_PREFERENCE, MemoryType.SUMMARY
_POLICY, _GOAL, _DECISION = MemoryType.KNOWLEDGE_BASE, MemoryType.GOAL_TRACKING, MemoryType.DECISION_HISTORY

MEMORIES = [
    Draft(user_id=user, shared=user is None, type=kind, category=category, content=content, tags=["sample"])
    for user, kind, category, content in [
        (None, _POLICY, "shop", "The workshop is open from 8:00 to 18:00, Tuesday to Saturday."),
        (None, _POLICY, "shop", "Unused parts can be returned within 30 days for a full refund."),
        (None, _POLICY, "shop", "Delivery is free for orders over 60 euros."),
        (None, _POLICY, "repairs", "A full service costs 85 euros and takes two working days."),
        (None, _POLICY, "repairs", "Frames have a five-year warranty, and e-bike batteries a two-year one."),
        ("marta", _FACT, "bikes", "Marta rides a green steel touring bike with a 54 cm frame."),
        ("marta", _PREFERENCE, "contact", "Marta prefers to be contacted by email, never by phone."),
        ("marta", _GOAL, "trips", "Marta is planning a cycling trip along the Danube in June."),
        ("marta", _DECISION, "parts", "Marta chose puncture-proof tyres after three flats in one month."),
        ("marta", _FACT, "health", "Marta gets wrist pain on rides longer than two hours."),
        (
            "marta",
            _SUMMARY,
            "orders",
            "Marta reported a torn pannier. The shop sent a replacement and refunded the postage.",
        ),
        ("kenji", _FACT, "bikes", "Kenji commutes 14 km to work on an electric cargo bike."),
        ("kenji", _FACT, "family", "Kenji has two daughters, aged four and seven."),
        ("kenji", _PREFERENCE, "visits", "Kenji prefers Saturday morning appointments."),
        ("kenji", _PREFERENCE, "payment", "Kenji likes to pay by invoice, through his company."),
        (
            "kenji",
            _SUMMARY,
            "repairs",
            "Kenji's rear brake was squealing. The mechanic replaced the pads and cleaned the disc.",
        ),
        ("amara", _FACT, "bikes", "Amara races cyclocross on a carbon bike with tubeless wheels."),
        ("amara", _FACT, "sizes", "Amara wears size 39 cycling shoes and a small helmet."),
        ("amara", _PREFERENCE, "repairs", "Amara likes to do her own repairs, and only wants the parts."),
        ("amara", _GOAL, "budget", "Amara is saving for a power meter, with a budget of 500 euros."),
    ]
]

# The base has no answer to some of these, so the recall rate is short of 100%.
SEARCHES = [
    SearchRequest(user_id=user_id, query=query)
    for user_id, query in [
        ("marta", "How does Marta prefer to be contacted?"),
        ("kenji", "When does Kenji like his appointments?"),
        ("amara", "What size shoes does Amara wear?"),
        (None, "Is there parking nearby?"),
        (None, "How much does a full service cost?"),
        ("marta", "Where is Marta planning to cycle?"),
        ("kenji", "What was wrong with Kenji's brake?"),
        (None, "Can I return unused parts?"),
        ("amara", "What is her favourite film?"),
        ("amara", "What is Amara saving for?"),
        ("kenji", "How does Kenji get to work?"),
        (None, "When is the workshop open?"),
        ("marta", "Which tyres did Marta choose?"),
        (None, "Are you hiring apprentices?"),
        ("kenji", "Does he have any food allergies?"),
        (None, "How long is the warranty on a battery?"),
        ("marta", "What happened with the torn pannier?"),
        ("kenji", "How does Kenji like to pay?"),
        (None, "Is delivery free?"),
    ]
]


def start() -> None:
    """Adds the sample base if need be, makes a first few searches, and goes on searching on a thread."""
    base_id = _create_base_once()
    searches = itertools.cycle(SEARCHES)
    for request in itertools.islice(searches, _FIRST_SEARCHES):
        _search(base_id, request)

    def keep_searching() -> None:
        while not stopping.wait(_PAUSE_SECONDS):
            _search(base_id, next(searches))

    threading.Thread(target=keep_searching, name="demo", daemon=True).start()


def _create_base_once() -> uuid.UUID:
    """Returns the sample base's id, and creates the base the first time.

    The id is kept in a file, so that a sample that was renamed or deleted is not added again.
    """
    id_file = settings.DATA_DIR / "demo_base"
    if not id_file.exists():
        # Nothing is being served yet, so it is worth holding the write lock to never leave half a sample.
        with transaction.atomic():
            administrator = Account.objects.filter(is_superuser=True, is_active=True).order_by("id").first()
            owner = administrator or Account.objects.filter(username=DEMO_OWNER).first()
            owner = owner or Account.objects.create_user(DEMO_OWNER)
            base = create_base(owner.id, BaseRequest(name=BASE_NAME, description=BASE_DESCRIPTION))
            remember(base, MEMORIES, source="demo")
        draft = id_file.with_suffix(".part")
        draft.write_text(str(base.id))
        draft.replace(id_file)
    return uuid.UUID(id_file.read_text())


def _search(base_id: uuid.UUID, request: SearchRequest) -> None:
    try:
        if base := MemoryBase.objects.filter(id=base_id, status=MemoryBase.Status.ACTIVE).first():
            recall(Caller(base.account_id), base, request)
    except (Problem, DatabaseError) as error:
        logger.warning("The sample agent's search failed: %s", error)
