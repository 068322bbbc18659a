"""What files call the fields of a memory.

Whose a memory is. One that loses its owner is hidden from them, so a doubt is always told.
"""

import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from itertools import pairwise
from typing import Any

from memorybase.core.messages import Message
from memorybase.portability.readers.base import ReadContext

# In the order of a CSV export's columns.
OWN_FIELDS = (
    *("content", "user_id", "agent_id", "session_id", "app_id", "tags", "type", "category", "importance"),
    *("key", "state", "created_at", "updated_at", "expires_at", "metadata", "id", "version", "source"),
    *(
        "strategy",
        "sensitivity",
        "superseded_by",
        "confirmations",
        "confirmed_at",
        "recall_count",
        "last_recalled_at",
        "shared",
        "secrets",
    ),
)
TIME_FIELDS = ("created_at", "updated_at", "expires_at", "confirmed_at", "last_recalled_at")
SCOPE_FIELDS = ("user_id", "agent_id", "session_id", "app_id")
# The names that can only be those of a memory's text.
TEXT_NAMES = ("content", "memory", "text")

# Of two names for one field, the earlier wins.
_NAMES = {
    "content": "content memory text memorytext memorycontent fact pagecontent observation note memories "
    "facts notes 内容 记忆 文本 inhalt erinnerung notiz contenu texte souvenir contenido texto memoria",
    "vague_content": "summary statement preference body description document entry message data value",
    "user_id": "userid user username actorid customerid customer person owner 用户 用户id benutzer "
    "utilisateur usuario ownerid enduserid useremail owneremail customeremail",
    "agent_id": "agentid agent agentname",
    "session_id": "sessionid runid session conversationid threadid",
    "app_id": "appid",
    "tags": "tags tag categories topics topic labels keywords 标签 schlagworte etiquettes etiquetas",
    "category": "category 分类 类别 kategorie categorie categoria",
    "created_at": "createdat created createtime createdtime createdon createddate datecreated creationdate "
    "creationtime timestamp datetime date time ts savedat addedat dateadded added 创建时间 日期 时间 "
    "erstellt erstelltam datum creele fecha",
    "updated_at": "updatedat updated updatetime lastupdated modifiedat modified lastmodified 更新时间",
    "expires_at": "expiresat expirationdate expires expiry",
    "metadata": "metadata meta scope",
    "id": "id memoryid uuid recordid",
    "type": "type memorytype",
    "importance": "importance",
    "state": "state",
    "shared": "shared",
    "key": "key",
    "vector": "embedding embeddings vector",
}
_FIELDS = {name: (field, rank) for field, names in _NAMES.items() for rank, name in enumerate(names.split())}
_NOISE = re.compile(r"\(utc\)|[\W_]")

# The members of a JSON object that hold its memories.
LIST_NAMES = frozenset(
    (
        *("memories", "memory", "results", "items", "data", "records", "rows", "entries", "facts", "notes"),
        *("memoryrecordsummaries", "memoryrecords", "savedmemories", "usermemories", "observations"),
    )
)
# Names that say what is kept under them, not for whom.
KIND_NAMES = LIST_NAMES | {"preferences", "userpreferences", "profile", "userprofile", "knowledge"}

PAGE_LINK_NAMES = frozenset(
    ("next", "previous", "nexttoken", "nextoffset", "nextcursor", "nextpage", "nextpagetoken", "hasmore")
)
TOTAL_NAMES = frozenset(("count", "total", "totalcount", "totalitems", "totalresults"))
# What a listing says of itself.
ENVELOPE_NAMES = (
    PAGE_LINK_NAMES | TOTAL_NAMES | {"page", "pages", "size", "pagesize", "limit", "offset", "pagination"}
)
ENVELOPE_NAMES |= {
    "version",
    "status",
    "success",
    "ok",
    "exportedat",
    "exportdate",
    "generatedat",
    "responsemetadata",
}


def normalize_name(name: str) -> str:
    """ "User ID", "userId" and "user_id" are one name."""
    return _normalize(name[:100])


@lru_cache(maxsize=4096)
def _normalize(name: str) -> str:
    return _NOISE.sub("", unicodedata.normalize("NFKD", name).casefold())


def field_of(name: str) -> str | None:
    return _FIELDS.get(normalize_name(name), (None,))[0]


def group_names_by_field(names: Iterable[str]) -> dict[str, list[str]]:
    """The names that may hold each field, best first."""
    names = list(names)
    known = sorted((_FIELDS[normalize_name(name)], name) for name in names if normalize_name(name) in _FIELDS)
    fields: dict[str, list[str]] = {}
    for (field, _), name in known:
        fields.setdefault(field, []).append(name)
    # Price lists have a description too. It is a memory's text only among a memory's other fields.
    if (vague := fields.pop("vague_content", None)) and 2 * len(known) > len(names):
        fields.setdefault("content", vague)
    return fields


OWNER_ID_NAMES = {"userid": "user_id", "agentid": "agent_id"}
_OWNER_GROUPS = dict.fromkeys(
    ("users", "user", "userid", "byuser", "customers", "actors", "owners"), "user_id"
)
_OWNER_GROUPS |= {"agents": "agent_id", "agentid": "agent_id"}
_LIKE_AN_OWNER = re.compile(
    "(enduser|user|owner|customer|client|member|patient|person|account|author)(ids?|key|ref|no|number|name|email)?"
    "|(user|owner|customer)(uuid|uid|login|handle|phone)|users|email(address)?|uid|who|createdby|belongsto"
)


def is_owner_group(name: str) -> bool:
    """Whether the names under this one are those of owners."""
    return normalize_name(name) in _OWNER_GROUPS


def owners_in_path(path: Sequence[str], kinds: frozenset[str]) -> dict[str, str]:
    """As in users.ada.memories. `kinds` are names that say what is kept, not for whom."""
    return {
        _OWNER_GROUPS[normalize_name(group)]: name
        for group, name in pairwise(path)
        if is_owner_group(group) and not is_owner_group(name) and normalize_name(name) not in kinds
    }


def owners_in_metadata(item: Mapping[str, Any]) -> dict[str, Any]:
    parts = (part for name, part in item.items() if field_of(name) == "metadata" and isinstance(part, dict))
    return {
        OWNER_ID_NAMES[normalize_name(name)]: value
        for part in parts
        for name, value in part.items()
        if normalize_name(name) in OWNER_ID_NAMES
    }


@lru_cache(maxsize=4096)
def _may_name_an_owner(name: str) -> bool:
    return field_of(name) == "user_id" or bool(_LIKE_AN_OWNER.fullmatch(name))


def warn_of_no_owner(this: ReadContext, doubt: str) -> None:
    this.warn(
        Message(
            "Some memories have no user, and equal ones count once. If {doubt}, give each its user_id.",
            doubt=doubt,
        )
    )


def warn_of_owner_lists(this: ReadContext) -> None:
    warn_of_no_owner(this, Message("the names of the file's lists are those of users"))


def warn_of_owner_names(this: ReadContext, names: Iterable[str]) -> None:
    """For the other names of a memory that has no user."""
    if name := next((name for name in names if _may_name_an_owner(normalize_name(name))), None):
        warn_of_no_owner(this, Message("{name!r} says whose they are", name=name[:40]))
