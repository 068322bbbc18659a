"""What the detectors of numbers share: where one starts and ends, and signs that it is something else."""

from memorybase.privacy.detect.patterns import any_of, lead_in, pattern, word_set
from memorybase.privacy.detect.text import Text

# The look-ahead comes first because it fails soonest.
START = r"(?=\d)(?<![\w$€£¥￥])"
END = r"(?![\w%])"
# What stands between a label and its value: `card no. is`, `"phone_number": "`, `手机号码是`.
LINK = (
    r"(?:[\s\"'`:=#.,()\[*>\\_-]|numbers?|num|nbr|no|nr|is|was|are|to|as|now|it's"
    r"|号码|号|是|为|改成|改为|换成|，){0,16}"
)

_OTHER_LABELS = word_set("""
    order orders ord invoice inv tracking track shipment parcel package waybill awb isbn issn ean upc gtin
    barcode sku serial imei iccid ticket case ref reference confirmation booking reservation receipt
    transaction txn po part model item product id ids version build timestamp ts epoch seed nonce hash
    checksum total amount balance price cost costs revenue budget population count size usd eur gbp cny rmb
    passport license licence policy patent doi zip fedex ups usps dhl
""")
_OTHER_LABEL = lead_in(
    rf"(?:(?<![a-z]){any_of(_OTHER_LABELS)}|(?:order|invoice|tracking|user|trace)id"
    r"|订单|单号|编号|流水|发票|快递|运单|序列|条码|金额|总额|价格|时间戳|版本|护照|驾照)"
    rf"(?:[ _-]?(?:code|id|of|1[03]))?{LINK}(?:[a-z]{{1,3}}-)?"
)
_UNIT = pattern(
    r" ?(?:(?:usd|eur|gbp|cny|rmb|dollars|euros|pounds|yen|yuan|bytes|[kmg]b|ms|ns|km|seconds|tokens|users"
    r"|people|points|rows|views|units|customers|subscribers)\b|[$€£](?!\d)|美?元|人民币|字节)"
)
_DECIMAL_POINT = pattern(r"\d\.\d(?!\d/)")
_NOT_DIGITS = pattern(r"\D")


def digits_of(value: str) -> str:
    return value if value.isdigit() else _NOT_DIGITS.sub("", value)


def is_something_else(text: Text, start: int, end: int) -> bool:
    """True for an amount, and for a number that is labelled as an order, an invoice or the like."""
    return bool(text.after(end, _UNIT) or text.before(start, _OTHER_LABEL, 32))


def is_part_of_decimal(text: Text, start: int, end: int) -> bool:
    return bool((start > 1 and text.after(start - 2, _DECIMAL_POINT)) or text.after(end - 1, _DECIMAL_POINT))
