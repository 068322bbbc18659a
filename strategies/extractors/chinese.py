"""Rules for Chinese, which the encoder cannot read."""

import re
from functools import cache
from itertools import groupby

from strategies.extractors import data
from strategies.extractors.kinds import Clause, Kind

# The traditional characters that the rules and the subjects' words need.
_PAIRS = (
    "歡欢 愛爱 討讨 厭厌 習习 慣惯 過过 對对 從从 來来 總总 會会 們们 嗎吗 麼么 誰谁 為为 樣样 幾几 請请 "
    "幫帮 給给 寫写 薦荐 謝谢 見见 氣气 錯错 興兴 媽妈 爺爷 兒儿 後后 別别 覆复 復复 說说 話话 訴诉 記记 "
    "設设 決决 訂订 單单 號号 歲岁 點点 個个 這这 沒没 還还 經经 傾倾 寧宁 願愿 絕绝 歡欢 飯饭 飲饮 麵面 "
    "魚鱼 雞鸡 醫医 藥药 機机 車车 遊游 錢钱 費费 預预 項项 貓猫 學学 電电 樂乐 書书 運运 動动 買买 貨货 "
    "壞坏 開开 關关 問问 題题 時时 間间 週周 長长 簡简 體体 職职 業业 師师 員员 闆板 應应 該该 讓让 聽听 "
    "實实 現现 當当 準准 備备 計计 劃划 議议 儘尽 盡尽"
)
_SIMPLIFY = str.maketrans({pair[0]: pair[1] for pair in _PAIRS.split()})

_CLAUSE = re.compile(
    r"(?<=[，；;])|(?<=,)(?!\d)|(?<=[\u3400-\u9fff] )(?=[\u3400-\u9fff])"
    r"|(?<=[^，,；; \n你您]{4})(?=你能|你可以|能不能|可不可以|请问|請問|有什么推荐)"
)
_QUESTION = re.compile(
    r"[?？]\W*$|[吗么]\W*$|^(?:那)?[你您]们?呢|请问|是不是|有没有|能不能|可不可以|要不要|会不会|好不好"
    r"|行不行|能否|为什么|为啥|(?<![不没])怎[么样](?!.{0,4}[都也])|如何|(?<![没不])(?:什么|啥|哪|谁|多少"
    r"|多久|几点)(?!.{0,5}[都也]|的\W*$|怕)"
)
_NOT_ASKING = re.compile(r"不知道|不管|无论|没有?什么|[这那多要]么\W*$")
_REQUEST = re.compile(
    r"^(?:那|那么|所以|再|先|现在|今天|这次|顺便)?[你您]?(?:请(?!了|假)|麻烦|帮|给我|替我|告诉我|推荐|介绍"
    r"|解释|翻译|写[一个封首篇段]|查[一查下]|列[出一]|总结|继续|来[一点个杯份]|把|用.{1,8}(?:写|解释|翻译)"
    r"|生成|看[看一]|讲[个一讲]|说说|画[一个]|算[一算]|提醒我)|帮我|^我?(?:现在|今天|今晚|这次|突然)?(?:有点"
    r"|好)?(?:想要?|需要)(?:知道|了解|问|请|找|吃|喝|看|听|点|订|一[个些份杯])"
)
_REMINDER = re.compile(
    r"(?:(?:对了|另外|还有|你好)[，, ]?)?你?(?P<polite>能不能|可不可以|能否|可以|能)?"
    r"(?:请你?|麻烦你?|一定要|千万|务必|[帮给替]我){0,3}(?:记住|记[录錄]?(?:一下|下来?)|牢记|(?:别|不要)忘记?了?)"
    # "记住我说的话" names what is to be remembered, and states nothing.
    r"(?:[，,：:] ?(?=\w)|(?=我(?!.{0,4}的[^是在叫]{1,3}$)...))"
)
_STANDING = re.compile(
    r"(?:以后|今后|往后|从现在[起开]|每次|一律|始终|永远|总是|默认|一直|务必).{0,14}(?:回答|回复|用|叫我"
    r"|称呼|别|不要|提醒|给我|加上|附上|写|说|发)|^请?[你您]?(?:就|可以)?(?:叫我|称呼我)|(?:别|不要"
    r"|不用)再?(?:给我|跟我|向我|对我|叫我|用|使用|加|在.{1,8}(?:给我|安排|里加|里用|中使用))|(?:回答"
    r"|回复).{0,6}(?:简[短洁单]|短一?点|详细|直接|尽量)|^请?(?:都|只)?用.{1,6}(?:回答|回复|交流|跟我)"
)
_LIKING = re.compile(
    r"喜欢(?!的.{1,6}[丢坏没]了)|喜爱|热爱|[最很超不只也就更特偏酷钟]爱|我爱|爱[吃喝看听玩用穿好上]|讨厌"
    r"|厌恶|反感|痛恨|偏好|倾向|宁[愿可]|习惯|过敏|不耐受|忌口|受不了|接受不了|[不法]能?(?:接受|忍受)"
    r"|[吃喝看用住穿坐闻]不[了惯来得]|不能[吃喝碰坐]|(?<![得要])不(?:太|怎么|再)?[吃喝抽碰穿坐]|从来?都?不"
    r"|绝不|只[吃喝用买看穿坐住听选开]|(?:[感没有]|什么)兴趣|我只要|就(?:难受|头疼|恶心|想吐)|是我的(?:命"
    r"|菜)|无感|着迷|痴迷|迷上|吃素|素食(?:主义|者)|是素食|吃清真|戒[了烟酒糖]|[害最很]怕"
    r"|我怕(?![来你他她会是不])|恐高|晕[车船机]|粉丝|[球影歌戏]迷|首选|优先|看重|在意|注重|离不开|情有独钟"
    r"|欣赏|尽量|避免|拒绝|不是我的菜|口味|无.不欢|中意|排斥|(?:更|比较|不太?)(?:愿意|想要)|不太能[吃喝接]"
    r"|[最很特]烦.{2}|让我.{0,3}(?:不舒服|难受|头疼|放松|抓狂)|[都总只]是?选|夜猫子"
    r"|是个?.{1,3}[控迷奴党]\W*$|爱好|好这口|沉迷|提不起|不碰|不沾|忍不了|看不[下上]|最好[吃喝看听用]"
)
_HABIT = re.compile(
    r"每[天晚周次年月个逢](?!都?[很好太])|通常|一般|平时|经常|常常|总是|向来|一向|很少|都[会要]|天天"
    r"|^周末我?都"
)
_OTHER = re.compile(
    r"(?<!其)[他她它]|爸|妈|父|母|哥|姐|弟|妹|儿子|女儿|孩子|老[公婆板师]|丈夫|妻子|太太|先生|朋友"
    r"|[男女室]友|同[事学]|爷|奶奶|外[公婆]|邻居|客户|经理|领导|大家|[多些的别轻国方]人|有人|[猫狗]"
    r"|^[小老][王李张刘陈明红]"
)
_SELF = re.compile(r"我(?!们?的|们?家)|本人")
_WITH_ME = re.compile(r"我[和跟与陪带给]|[和跟]我")
_SUPPOSING = re.compile(
    r"如果|假如|要是|假设|倘若|万一|假装|想象|也许|或许|说不定|但愿|真希望|下辈子|就当|比方说|若是|换作"
    r"|换成是"
)
_PAST = re.compile(r"^我?(?:以前|小时候|曾经|过去|那时)")
_PLEASANTRY = re.compile(
    r"(?:非常|太|十分|真的?)?(?:谢谢|多谢|感谢).{0,10}|辛苦.{0,3}|打扰.{0,3}|恭喜.{0,10}|祝.{1,12}"
    r"|.{1,4}(?:快乐|愉快)|.{0,4}天气.{1,8}|很高兴.{1,8}|[你您]说[得的].{1,4}|希望[你您].{1,10}|(?:今天|外面"
    r"|最近)?[真好太有点]{1,2}[冷热晒].{0,2}|.{0,6}抱歉(?:[给让][你您].{1,8})?"
)
_PARTICLES = "啊呀啦吧呢哦喔嘛了哟的 ，,。.！!~～…；;"
_REACTION = re.compile(
    r"(?:喜欢|爱|讨厌)(?:[你您]|[这那](?:个|样)?(?:主意|想法|建议|回答|答案|方案|说法|笑话|\W*$))"
    r"|^(?:[这那]个?)?我?[很好太超真]?喜欢\W*$|^[这那]个我很?喜欢|随[你您]"
)
_AFFAIRS = re.compile(
    r"我|咱|本人|\d|订单|公司|项目|团队|客户|会议|合同|预算|账[号户单]|快递|包裹|发票|系统|服务器|数据库"
    r"|版本|航班|截止|老板|家里|孩子|女儿|儿子|决定|确定|定[在了为]|就[用选定]|采用|改[用到成为]"
    r"|[上下本这]个?[周月]|[昨明前后][天晚]|[去明今]年|周[一二三四五六日末]|星期|住在|搬[到家去]|毕业|工作"
    r"|上班|负责|[坏丢碎]了|名字|^[他她]|刚|已经"
)
_CHANGE = re.compile(
    r"[不没了]|一直|总是|经常|报错|故障|失败|无法|[两二三四五六七八九十百][十百千万个年月天号点岁块元]"
)
# Someone's name, or a kind of people, as the whole subject.
_NAMED = re.compile(
    r"(?:[王李张刘陈杨赵吴徐孙胡朱何郭林罗郑梁谢宋唐韩冯邓曹彭萧董袁潘蒋蔡贾魏][^我]{1,2}?|.{2,3}人)(?:很|最"
    r"|特别|非常|也|都|比较|从来)?.$"
)
_FEWEST_TELLING = 2


def simplified(text: str) -> str:
    return text.translate(_SIMPLIFY)


def _trimmed(sentence: str) -> str:
    """Without the "帮我记一下" in front, which would make a request of the statement after it."""
    bare = sentence.rstrip("?？吗嗎。.！!")
    reminder = _REMINDER.match(simplified(bare))
    if not reminder:
        return sentence
    return (bare if reminder["polite"] else sentence)[reminder.end() :]


def clauses(sentence: str) -> list[Clause]:
    sentence = _trimmed(sentence)
    parts = [part for part in _CLAUSE.split(sentence) if part]
    whole = simplified(sentence)
    if _SUPPOSING.search(simplified(parts[0])) and not _instructs(whole):
        return [Clause(sentence, Kind.QUESTION if _asks(whole) else Kind.HYPOTHETICAL)]
    runs = [(form, "".join(run).strip().rstrip("，,；;")) for form, run in groupby(parts, _form)]
    return [Clause(text, form or _kind(simplified(text))) for form, text in runs if text]


def _asks(text: str) -> bool:
    return bool(_QUESTION.search(text)) and (not _NOT_ASKING.search(text) or text.endswith(("?", "？")))


def _instructs(text: str) -> bool:
    return bool(_STANDING.search(text)) and not re.search(
        "这一?[次段篇个句封]|今天|刚才|^[他她]|我[会就]", text
    )


def _form(part: str) -> Kind | None:
    """What a part is when it is no statement."""
    text = simplified(part).strip()
    if _asks(text):
        return None if _instructs(text) and re.search("以后|今后|别再|不要再", text) else Kind.QUESTION
    if _is_small_talk(text):
        return Kind.SMALL_TALK
    if _REQUEST.search(text) and not _instructs(text) and not re.match("请?你?记[住得]", text):
        return Kind.REQUEST
    return None


def _is_small_talk(text: str) -> bool:
    """A set phrase, or next to nothing once the words of small talk are taken out."""
    if _PLEASANTRY.fullmatch(text.rstrip(_PARTICLES)) or _REACTION.search(text):
        return True
    telling = sum(map(str.isalnum, _chatter().sub("", text.lower())))
    fewest = 1 if text.startswith(("我有", "我是", "我在")) else _FEWEST_TELLING
    return telling < fewest and not _LIKING.search(text) and not _instructs(text)


@cache
def _chatter() -> re.Pattern[str]:
    return re.compile("|".join(sorted(data.text("chatter").split(), key=len, reverse=True)))


def _kind(text: str) -> Kind:
    if taste := _taste(text):
        return taste
    if text.startswith(("你", "您")) and not re.search("我的|.们", text):
        return Kind.SMALL_TALK
    return Kind.FACT if _AFFAIRS.search(text) or _CHANGE.search(text) else Kind.REMARK


def _taste(text: str) -> Kind | None:
    """Whose liking it is. Chinese drops subjects, so a clause without one has that of the clause before."""
    theirs, found = False, None
    for part in _CLAUSE.split(text):
        cue = _LIKING.search(part) or _HABIT.search(part)
        subject = part[: cue.start() + 1] if cue else part
        if (other := _OTHER.search(subject)) and not re.search("对$", subject[: other.start()]):
            theirs = not (_WITH_ME.search(subject) or _SELF.search(subject, other.end()))
        elif _SELF.search(subject):
            theirs = False
        elif cue and _NAMED.match(subject):
            theirs = True
        if _instructs(part) and not theirs:
            return Kind.PREFERENCE
        if not cue or _PAST.match(part) or subject.startswith(("你", "您")):
            continue
        if theirs:
            found = Kind.OTHERS_TASTE
        elif _LIKING.search(part) or _SELF.search(text) or not subject[:-1]:
            return Kind.PREFERENCE
    return found
