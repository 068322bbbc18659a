"""What files call the fields of a memory, and how they say whose it is.

Names are compared after `normalize_name`. A memory that loses its owner is hidden from them, so any doubt
about an owner becomes a warning.
"""

import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from itertools import pairwise
from typing import Any

from memorybase.core.messages import Message
from memorybase.portability.readers.base import ReadContext

# The fields of our own exports, in the order of a CSV export's columns.
OWN_FIELDS = (
    *("content", "user_id", "agent_id", "session_id", "app_id", "tags", "type", "category", "importance"),
    *("key", "state", "created_at", "updated_at", "expires_at", "metadata", "id", "version", "source"),
    *("strategy", "sensitivity", "superseded_by", "confirmations", "confirmed_at", "recall_count"),
    *("last_recalled_at", "shared", "secrets", "outdated_by", "pinned"),
)
TIME_FIELDS = ("created_at", "updated_at", "expires_at", "confirmed_at", "last_recalled_at")
SCOPE_FIELDS = ("user_id", "agent_id", "session_id", "app_id")
# The names that can only be those of a memory's text.
TEXT_NAMES = ("content", "memory", "text")

# Of two names for one field, the earlier wins.
_NAMES_BY_FIELD = {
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
_FIELD_BY_NAME = {
    name: (field, rank) for field, names in _NAMES_BY_FIELD.items() for rank, name in enumerate(names.split())
}
_NOISE = re.compile(r"\(utc\)|[\W_]")

# The members of a JSON object that hold its memories.
LIST_NAMES = {
    *("memories", "memory", "results", "items", "data", "records", "rows", "entries", "facts", "notes"),
    *("memoryrecordsummaries", "memoryrecords", "savedmemories", "usermemories", "observations"),
}
# Names that say what is kept under them, not for whom.
KIND_NAMES = LIST_NAMES | {"preferences", "userpreferences", "profile", "userprofile", "knowledge"}

PAGE_LINK_NAMES = frozenset(
    ("next", "previous", "nexttoken", "nextoffset", "nextcursor", "nextpage", "nextpagetoken", "hasmore")
)
TOTAL_NAMES = {"count", "total", "totalcount", "totalitems", "totalresults"}
# What a listing says of itself.
ENVELOPE_NAMES = {
    *PAGE_LINK_NAMES,
    *TOTAL_NAMES,
    *("page", "pages", "size", "pagesize", "limit", "offset", "pagination", "version", "status"),
    *("success", "ok", "exportedat", "exportdate", "generatedat", "responsemetadata"),
}


def normalize_name(name: str) -> str:
    """Reduces a name to its letters and digits, so that "User ID", "userId" and "user_id" are one."""
    return _normalize(name[:100])


@lru_cache(maxsize=4096)
def _normalize(name: str) -> str:
    return _NOISE.sub("", unicodedata.normalize("NFKD", name).casefold())


def field_of(name: str) -> str | None:
    """Returns the field of a memory that this name stands for, if any."""
    return _FIELD_BY_NAME.get(normalize_name(name), (None,))[0]


def group_names_by_field(names: Iterable[str]) -> dict[str, list[str]]:
    """Returns, for each field, those of the names that may hold it, best first."""
    names = list(names)
    known = [name for name in names if normalize_name(name) in _FIELD_BY_NAME]
    fields: dict[str, list[str]] = {}
    for (field, _), name in sorted((_FIELD_BY_NAME[normalize_name(name)], name) for name in known):
        fields.setdefault(field, []).append(name)
    # Price lists have a description too. It is a memory's text only among a memory's other fields.
    if (vague := fields.pop("vague_content", None)) and 2 * len(known) > len(names):
        fields.setdefault("content", vague)
    return fields


# Owners


OWNER_ID_NAMES = {"userid": "user_id", "agentid": "agent_id"}
_USER_GROUPS = ("users", "user", "userid", "byuser", "customers", "actors", "owners")
_OWNER_GROUPS = dict.fromkeys(_USER_GROUPS, "user_id") | {"agents": "agent_id", "agentid": "agent_id"}
_LIKE_AN_OWNER = re.compile(
    "(enduser|user|owner|customer|client|member|patient|person|account|author)(ids?|key|ref|no|number|name|email)?"
    "|(user|owner|customer)(uuid|uid|login|handle|phone)|users|email(address)?|uid|who|createdby|belongsto"
)


def is_owner_group(name: str) -> bool:
    """Whether the names under this one are those of owners, as under "users"."""
    return normalize_name(name) in _OWNER_GROUPS


def owners_in_path(path: Sequence[str]) -> dict[str, str]:
    """Returns the owners that a path names, such as the user "ada" in users.ada.memories."""
    return {
        _OWNER_GROUPS[normalize_name(group)]: name
        for group, name in pairwise(path)
        if is_owner_group(group) and not is_owner_group(name) and normalize_name(name) not in KIND_NAMES
    }


def owners_in_metadata(item: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the `user_id` and `agent_id` that an item has in its metadata."""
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


def warn_of_no_owner(context: ReadContext, doubt: str) -> None:
    warning = Message(
        "Some memories have no user, and equal ones count once. If {doubt}, give each its user_id.",
        doubt=doubt,
    )
    context.warn(warning)


def warn_of_owner_lists(context: ReadContext) -> None:
    warn_of_no_owner(context, Message("the names of the file's lists are those of users"))


def warn_of_owner_names(context: ReadContext, names: Iterable[str]) -> None:
    """Warns if one of the other names of a memory with no user looks like its owner's field."""
    if name := next((name for name in names if _may_name_an_owner(normalize_name(name))), None):
        warn_of_no_owner(context, Message("{field} says whose they are", field=repr(name[:40])))
