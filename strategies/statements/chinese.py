"""Reads a Chinese clause: its gist and its claims."""

import re
from dataclasses import replace

from strategies.statements import places, wording
from strategies.statements.shapes import ASSISTANT, EMPLOYER, HOME, USER, Claim, Reading

_LEAD_IN = re.compile(
    r"(?:对了|顺便说一[下句]|其实|说实话|另外|你好|请?记住|不过|但是|而且)+(?=我|现在|用户)"
)
_DATED = "上个?月|上周|这个月|这周|去年|今年|最近|昨天|今天"
_WHEN = f"{_DATED}|刚刚|刚|已经|又"
_TIME = re.compile(rf"^我?(?:{_WHEN})*我?(?:{_WHEN})*")
_PRESENT = re.compile(r"^(我?)(?:现在|目前|如今)")
_STRESS = re.compile(
    r"(?<![不没])(?:真的|非常|特别|十分|超级|很|挺|还是|一直|依然)(?=[很喜爱讨住在不])|[啊呀哦啦]$"
)
_HEDGE = re.compile(
    r"也|有时|偶尔|周末|暂时|临时|出差|打算|准备|计划|可能|如果|要是|想|以前|曾经|小时候|年前|兼职|或|吗|\?"
)
_SURNAMES = (
    "王李张刘陈杨黄赵吴周徐孙马朱胡郭何高林罗郑梁谢宋唐许韩冯邓曹彭曾肖田董袁潘于蒋蔡余杜叶程苏魏吕丁任沈姚卢"
    "姜崔钟谭陆汪范金石廖贾夏韦付方白邹孟熊秦邱江尹薛闫段雷侯龙史陶黎贺顾毛郝龚邵万钱严武戴莫孔欧小阿"
)
_PLACE = "(?P<value>.{2,12}?)"
_FIRM = "(?P<value>.{2,20}?)"
_FORMS = [
    (re.compile(f"我们?{pattern}了?"), claim)
    for pattern, claim in (
        (f"(?:从.{{2,8}})?搬(?:家到|到|去|回|来)了?{_PLACE}(?:住|生活)?", Claim(HOME, moved=True)),
        (f"(?:家?住在|家在|居住在|定居在|住(?![院了过得的])){_PLACE}", Claim(HOME)),
        (f"在{_PLACE}(?:居住|生活|定居|住)", Claim(HOME)),
        (f"不再?住在?{_PLACE}", Claim(HOME, affirmed=False, moved=True)),
        (f"(?:下个?月|下周|明年)?(?:要|打算|准备)搬[到去]{_PLACE}", Claim(HOME, firm=False)),
        (f"(?:跳槽[到去]|入职|换工作[到去])了?{_FIRM}(?:工作|上班)?", Claim(EMPLOYER, moved=True)),
        (f"加入了?{_FIRM}", Claim(EMPLOYER, firm=False)),
        (f"在{_FIRM}(?:工作|上班|任职)", Claim(EMPLOYER)),
        (f"[就任]职于{_FIRM}", Claim(EMPLOYER)),
        (f"(?:不在|从){_FIRM}(?:工作|上班|离职|辞职)", Claim(EMPLOYER, affirmed=False, moved=True)),
        (f"(?:的?名字[是叫]|改名叫|叫)(?P<value>[{_SURNAMES}][^来去]{{1,2}}?|[a-z]+)", Claim("name")),
    )
]
_NO_NAME = re.compile(
    r"^(?:家|一|这|那|公司|办公室|晚上|白天|夜里|认真|努力|远程|酒店|宿舍|新家)|(?:[楼层边里店]|宾馆)$"
)
_COMPANY = re.compile(
    r"[a-z]+|.{2,}(?:公司|集团|科技|银行|大学|医院|中学|小学)|腾讯|阿里|阿里巴巴|百度|华为|小米|京东|美团|网易|字节"
    r"|字节跳动|拼多多|滴滴|快手|联想|携程|比亚迪|大疆|中兴|微软|谷歌|苹果|亚马逊|特斯拉|英特尔|甲骨文|三星"
)
_OWN = re.compile(
    r"我的?(?:最(?:喜欢|爱)的(?P<liked>.{1,8}?)|新?(?P<own>邮箱|手机号|电话|地址|生日)(?:号?码)?)"
    r"(?:现在)?(?:是|[变改换]成了?)(?P<value>.+?)了?"
)
_TASTE = re.compile(r"我(?P<verb>不再?喜欢|不再?爱|讨厌|喜欢|喜爱|爱)上?[吃喝]?(?P<thing>.+?)了?")
_LIKING = re.compile(r"^我(不?)(?:喜爱|爱(?=[吃喝看听玩]))")
_DENIAL = re.compile(r"不再|不|没(?=有)")
_FLEETING = re.compile(r"今天|今晚|昨天|明天|这|那|它|他|她|你|吗|\?")
_NUMBER = re.compile(r"[\d.]+|[一二两三四五六七八九十百千万]+(?=[个岁只元块点])")
_LONGEST_PLAIN = 40


def _named(line: str) -> Claim | None:
    """With no capitals to go by, only lists and endings tell a name from a kind of house or of work."""
    for pattern, form in _FORMS:
        if not (found := pattern.fullmatch(line)) or _NO_NAME.search(value := found["value"]):
            continue
        is_place = places.size_of(value) is not None or value.endswith(("市", "县", "州"))
        if form.topic == HOME:
            is_name = is_place
        else:
            is_name = form.topic != EMPLOYER or form.moved or bool(_COMPANY.fullmatch(value))
            if is_place and not _COMPANY.fullmatch(value):
                return replace(form, topic="workplace", value=value, firm=False)
        firm = form.firm and not _HEDGE.search(value) and "的" not in value
        return replace(form, value=places.usual_name(value), firm=firm, vague=not is_name)
    return None


def _others(line: str) -> list[Claim]:
    if found := _OWN.fullmatch(line):
        topic, value = f"favourite {found['liked']}" if found["liked"] else found["own"], found["value"]
        if not wording.can_be(topic, value):
            return []
        # 是…的 says how a thing is, not which it is.
        firm = not _HEDGE.search(value) and not value.endswith("的")
        return [Claim(topic, value, firm=firm, plain=len(line) <= _LONGEST_PLAIN)]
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
        claims.append(Claim(f"frame {frame.removesuffix('了')}", " ".join(numbers), firm=False))
    return claims


def read(text: str, speaker: str) -> Reading:
    # Spaces mean nothing beside a Chinese character, and keep two numbers apart.
    line = re.sub(r" (?![a-z\d])|(?<![a-z\d]) ", "", " ".join(wording.tokens(text)))
    line = line[found.end() :] if (found := _LEAD_IN.match(line)) else line
    told = speaker == ASSISTANT and line.startswith(("你", "您"))
    who, source = (USER, f"{speaker}>") if told else (speaker, speaker)
    line = re.sub("^[你您]" if told else "^用户", "我", line)
    line = _LIKING.sub(r"我\1喜欢", _STRESS.sub("", _PRESENT.sub(r"\1", line)))
    timeless = _TIME.sub("我", line, count=1) if "我" in line[:6] else line
    claim = _named(timeless)
    # A move made 这周 lasts. Being somewhere 这周 does not.
    if claim and not claim.moved and re.match(f"我?(?:{_DATED})", line):
        claim = replace(claim, firm=False)
    claims = tuple(replace(c, firm=c.firm and not told) for c in ([claim] if claim else _others(line)))
    if claim and claim.firm and claim.affirmed:
        short = f"{source}|{claim.topic}={claim.value}"
        whole = timeless == line and "从" not in line
        return Reading(short if whole else f"{source}|{line}", who, claims, (short,), personal=True)
    return Reading(f"{source}|{line or text}", who, claims, personal=line.startswith("我"))
