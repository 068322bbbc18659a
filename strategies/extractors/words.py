"""The words of a text that carry its meaning, in any language."""

import re
from functools import cache
from itertools import pairwise

import Stemmer

from strategies.extractors import data

_UNSPACED = r"\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff"
_TOKEN = re.compile(rf"([{_UNSPACED}]+)|[^\W_{_UNSPACED}]+")
_FUNCTION_CHARACTERS = re.compile("[的了是我你您他她它们在和与也都就很吗呢吧啊这那个有把被]")
_SPECIFIC = re.compile(r"\d+|(?<=[a-z] )[A-Z]\w+")
_NEGATION = re.compile(r"\b(?:not|never|cannot|no)\b|[不没]")
# A sign or a separator can be all that tells two numbers or names apart: -5, 1.5, C++.
_ESSENCE = re.compile(r"-?\d+(?:[.,:/-]\d+)*|[^\W\d]+|[+#$€£¥%]")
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
_CONTRACTIONS = {
    re.compile(pattern): full
    for pattern, full in {
        r"\bcan'?t\b|\bcan not\b": "cannot",
        r"\bwon'?t\b": "will not",
        r"\b(do|does|did|is|are|was|would|could|have)n'?t\b": r"\1 not",
        r"\bi'?m\b": "i am",
        r"\bive\b": "i have",
        r"'ve\b": " have",
        r"'re\b": " are",
        r"'ll\b": " will",
        r"'d\b": " would",
        r"\blet'?s\b": "let us",
        r"\b(it|that|he|she|there|here|name)'s\b": r"\1 is",
    }.items()
}


def simplified(text: str) -> str:
    """With the common traditional Chinese characters in their simplified form."""
    return text.translate(_SIMPLIFY)


def spelled_out(text: str) -> str:
    """Lower case, with no contractions."""
    text = text.lower().replace("’", "'")
    for pattern, full in _CONTRACTIONS.items():
        text = pattern.sub(full, text)
    return text


def content(text: str) -> frozenset[str]:
    """Stems, and pairs of characters where words are not spaced."""
    return frozenset(_terms(text) - _common())


def specifics(text: str) -> frozenset[str]:
    """Its names and numbers."""
    return content(" ".join(_SPECIFIC.findall(text)))


def is_negated(text: str) -> bool:
    return bool(_NEGATION.search(spelled_out(text)))


def essence(text: str) -> str:
    """The same for two texts that differ only in case, punctuation or contractions. Codes keep their case."""
    codes = [word for word in re.findall(r"[A-Za-z\d]+", text) if not word.isalpha()]
    return " ".join([*_ESSENCE.findall(spelled_out(text)), *codes])


def _terms(text: str) -> set[str]:
    spaced: list[str] = []
    found: set[str] = set()
    for token in _TOKEN.finditer(simplified(text.lower())):
        if token[1]:
            for run in _FUNCTION_CHARACTERS.split(token[1]):
                found.update(map("".join, pairwise(run)) if len(run) > 1 else run)
        elif len(token[0]) > 1 or token[0].isdigit():
            spaced.append(token[0])
    # A stemmer must not be shared between threads, and costs little to make.
    return found.union(Stemmer.Stemmer("english", 0).stemWords(spaced))


@cache
def _common() -> set[str]:
    return _terms(data.text("common"))
