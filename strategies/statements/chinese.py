"""Reads a Chinese clause: its gist and its claims."""

import re
from dataclasses import replace

from strategies.statements import places, wording
from strategies.statements.shapes import ASSISTANT, HOME, USER, Claim, Reading

_LEAD_IN = re.compile(
    r"(?:对了|顺便说一下|顺便说一句|其实|说实话|另外|你好|请记住|记住|不过|但是|而且)+(?=我|现在|用户)"
)
_WHEN = "上个?月|上周|这个月|这周|去年|今年|最近|昨天|今天|刚刚|刚|已经|又"
_TIME = re.compile(rf"^我?((?:{_WHEN})*)我?((?:{_WHEN})*)")
_PRESENT = re.compile(r"^(我?)(?:现在|目前|如今)")
_STRESS = re.compile(
    r"(?<![不没])(?:真的|非常|特别|十分|超级|很|挺|还是|一直|依然)(?=[很喜爱讨住在不])|[啊呀哦啦呢]$"
)
_HEDGE = re.compile(
    r"也|有时|偶尔|周末|暂时|临时|出差|打算|准备|计划|可能|如果|要是|想|以前|曾经|小时候|年前|兼职|或|吗|\?|的"
)
_NAMED = [
    (re.compile(pattern), claim)
    for pattern, claim in (
        (
            r"我们?(?:从.{2,8})?搬(?:家到|到|去|回|来)了?(?P<value>.{2,12}?)(?:住|生活)?了?",
            Claim(HOME, moved=True),
        ),
        (r"我们?(?:家?住在|家在|居住在|定居在|住(?![院了过得的]))(?P<value>.{2,12}?)了?", Claim(HOME)),
        (r"我们?在(?P<value>.{2,12}?)(?:居住|生活|定居|住)了?", Claim(HOME)),
        (r"我们?不再?住在?(?P<value>.{2,12}?)了?", Claim(HOME, affirmed=False)),
        (
            r"我们?(?:下个?月|下周|明年)?(?:要|打算|准备)搬[到去](?P<value>.{2,12}?)了?",
            Claim(HOME, firm=False),
        ),
        (
            r"我(?:跳槽[到去]|入职|换工作[到去])了?(?P<value>.{2,20}?)(?:工作|上班)?了?",
            Claim("employer", moved=True),
        ),
        (r"我加入了?(?P<value>.{2,20}?)了?", Claim("employer", firm=False)),
        (r"我在(?P<value>.{2,20}?)(?:工作|上班|任职)了?", Claim("employer")),
        (r"我(?:就职于|任职于)(?P<value>.{2,20})", Claim("employer")),
        (r"我(?:不在|从)(?P<value>.{2,20}?)(?:工作|上班|离职|辞职)了?", Claim("employer", affirmed=False)),
        (
            r"我(?:的?名字[是叫]|改名叫|叫(?![了你他她车外]))(?P<value>[^个份辆]{2,4}?|[a-z]+)了?",
            Claim("name"),
        ),
    )
]
_NO_NAME = re.compile(
    r"^(?:家|一|这|那|公司|办公室|晚上|白天|夜里|认真|努力|酒店|宿舍|楼|郊|市|乡|学校|医院|银行|工厂|新)[^加西疆浪]?|[楼层边里]$"
)
_OWN = re.compile(
    r"我的?(?:最(?:喜欢|爱)的(?P<liked>.{1,8}?)|新?(?P<own>邮箱|手机号|电话|地址|生日)(?:号?码)?)(?:是|[变改换]成了?)(?P<value>.+?)了?"
)
_TASTE = re.compile(r"我(?P<verb>不再?喜欢|不再?爱|讨厌|喜欢|喜爱|爱)上?[吃喝]?(?P<thing>.+?)了?")
_LIKING = re.compile(r"^我(不?)(?:喜爱|爱(?=[吃喝看听玩]))")
_DENIAL = re.compile(r"不再|不|没(?=有)")
_FLEETING = re.compile(r"今天|今晚|昨天|明天|这|那|它|他|她|你|吗|\?")
_NUMBER = re.compile(r"[\d.]+|[一二两三四五六七八九十百千万]+(?=[个岁只元块点])")


def _named(line: str) -> Claim | None:
    for pattern, claim in _NAMED:
        if not (found := pattern.fullmatch(line)) or _NO_NAME.search(value := found["value"]):
            continue
        is_known_place = places.size_of(value) is not None
        if claim.topic == "employer" and is_known_place:
            return replace(claim, topic="workplace", value=value, firm=False)
        # With no capitals to go by, only the list tells a town from a kind of house.
        sure = claim.topic != HOME or is_known_place or value.endswith(("市", "县", "州"))
        return replace(
            claim, value=places.usual_name(value), firm=claim.firm and sure and not _HEDGE.search(value)
        )
    return None


def _others(line: str) -> list[Claim]:
    if found := _OWN.fullmatch(line):
        topic = f"favourite {found['liked']}" if found["liked"] else found["own"]
        return [Claim(topic, found["value"], firm=not _HEDGE.search(found["value"]), plain=len(line) <= 40)]
    if _FLEETING.search(line):
        return []
    if found := _TASTE.fullmatch(line):
        return [Claim(f"likes {found['thing']}", affirmed=found["verb"][0] not in "不讨")]
    rest, denials = _DENIAL.subn("", line.removesuffix("了"))
    firm = line.startswith("我") and not line.startswith("我的") and not _HEDGE.search(line)
    claims = [Claim(rest, affirmed=not denials, firm=firm)] if denials < 2 else []
    verb = re.search("[是有]|今年", line)
    if verb and not denials and (numbers := _NUMBER.findall(line, verb.end())):
        frame = line[: verb.end()] + _NUMBER.sub("#", line[verb.end() :])
        claims.append(Claim(f"frame {frame}", " ".join(numbers), firm=False))
    return claims


def read(text: str, speaker: str) -> Reading:
    words = wording.tokens(text)
    # Spaces mean nothing beside a Chinese character, and keep two numbers apart.
    line = re.sub(r" (?![a-z\d])|(?<![a-z\d]) ", "", " ".join(words))
    line = line[found.end() :] if (found := _LEAD_IN.match(line)) else line
    told = speaker == ASSISTANT and line.startswith(("你", "您"))
    who = USER if told else speaker
    line = re.sub("^[你您]" if told else "^用户", "我", line)
    line = _LIKING.sub(r"我\1喜欢", _STRESS.sub("", _PRESENT.sub(r"\1", line)))
    timeless = _TIME.sub("我", line, count=1) if "我" in line[:6] else line
    source = f"{speaker}>" if told else who
    claim = _named(timeless)
    claims = [claim] if claim else _others(line)
    if told:
        claims = [replace(each, firm=False) for each in claims]
    if claim and claim.firm and claim.affirmed:
        short = f"{source}|{claim.topic}={claim.value}"
        whole = timeless == line and "从" not in line
        return Reading(short if whole else f"{source}|{line}", who, tuple(claims), (short,), personal=True)
    return Reading(f"{source}|{line or text}", who, tuple(claims), personal=line.startswith("我"))
