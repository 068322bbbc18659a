import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from memorybase.privacy.detect.scan import find_sensitive
from memorybase.privacy.detect.text import Finding, merge_overlaps
from memorybase.privacy.sensitivity import ALL_KINDS, CONFIDENTIAL_KINDS, SensitiveKind

NOISE = "q7Zr2LmX9vBt4KpW8nYc3HdF6sJg5AeU1oRi"
HEX = "9f86d081884c7d659a2feaa0c55ad015a3bf4f1b2b0b822cd15d6c15b0f00a08"
UUID = "550e8400-e29b-41d4-a716-446655440000"
BEGIN, END = (f"-----{edge} RSA PRIVATE" + " KEY-----" for edge in ("BEGIN", "END"))
TOKENS = [
    "sk-" + NOISE,
    "sk-" + "proj-" + NOISE + "_x-1",
    "sk-" + "ant-api03-" + NOISE,
    "AKIA" + NOISE[:16].upper(),
    "ghp" + "_" + NOISE,
    "github" + "_pat_" + NOISE,
    "xox" + "b-1234567890-" + NOISE,
    "AIza" + NOISE[:35],
    "sk" + "_live_" + NOISE,
    "hf" + "_" + NOISE,
    "m0" + "-" + NOISE,
    "mb" + "_" + HEX,
    "eyJ" + NOISE + ".eyJ" + NOISE + "." + NOISE,
    "sk-" + "sp-" + NOISE + "." + NOISE[::-1],
    "sk-" + "sp-H.ab." + NOISE + ".v2." + NOISE[::-1] + "==",
    "sk-" + NOISE + "/" + NOISE[::-1] + "+x9",
    "glpat" + "-" + NOISE + ".01." + NOISE[:9],
    "ghs" + "_" + NOISE + "_" + NOISE[::-1],
    "AKIA" + NOISE[:16].upper() + ":" + NOISE[::-1] + "/aB3d",
]

# What must be found stands between « and ».
MARKED = {
    SensitiveKind.CARD: [
        "Use «4111111111111111».",
        "card: «4111111111111111»",
        '{"cardNumber":"«5555555555554444»"}',
        '{"note": "pay with\\n«4111111111111111»"}',
        "«4111-1111-1111-1111» 12/29",
        "«4111 1111 1111 1111» 1229 737",
        "«4111 1111 1111 1111» 03/29",
        "«4111.1111.1111.1111»",
        "«4111\u00a01111\u20091111\u202f1111»",
        "In 2024 «4111 1111 1111 1111» expired",
        "«4111 1111 1111 1111» «5555 5555 5555 4444»",
        "7,«4111111111111111»,12",
        "Amex «3782 822463 10005»",
        "«6205 5000 0000 0000 004»",
        "my card is «9000 0000 0001»",
        "card «41111111 11111111»",
        "The card for this order: «4111 1111 1111 1111»",
        "我的卡号是«４１１１１１１１１１１１１１１１»，谢谢",
    ],
    SensitiveKind.IBAN: [
        "«DE89370400440532013000»",
        "pay «de89 3704 0044 0532 0130 00» by friday",
        "«BE68 5390 0754 7034» from now on",
        "«FR14 2004 1010 0505 0001 3M02 606».",
        "账号«GB82-WEST-1234-5698-7654-32»请查收",
    ],
    SensitiveKind.SSN: [
        "It is «219-09-9999».",
        "ssn: «219099999»",
        "SSN «219 09 9999»",
        "social_security_no=«219.09.9999»",
    ],
    SensitiveKind.CHINESE_ID: [
        "身份证号«11010519491231002X»。",
        "«110105 19491231 002x»",
        "id: «11010519491231002X»",
    ],
    SensitiveKind.EMAIL: [
        "Write to «ada.l+news@mail.example.co.uk».",
        "İ <«o'neil@example.ie»>",
        "'«ada@example.com»'",
        "«józef@przykład.pl» or «иван@пример.рф»",
        "我的邮箱是«ada@example.com»请联系",
        "邮箱是«张三@例子.中国»",
        "«ａｄａ＠example．com»",
        "https://example.com/?to=«ada%40example.com»",
        "«ada [at] example [dot] com»",
    ],
    SensitiveKind.PHONE: [
        "«+44 20 7946 0958»",
        "«+14155552671» is new",
        "«+49 (0)30 901820»",
        "«(415) 555-2671 ext. 12»",
        "I tried «415-555-2671» 3 times",
        "«415.555.2671x204»",
        "«1-800-555-0199»",
        "«020 7946 0958»",
        "«06 12 34 56 78»",
        "phone_number: «5551234567»",
        "phoneNumber: «1234567890»",
        "Ada's number is «555-0199»",
        "Ring me on «612 345 678» or «612 345 679»",
        "«8765 4321» (mobile)",
        "我的手机是«13812345678»，备用«139 1234 5678»",
        "电话：«０１０－６２３４５６７８»",
        "找张伟«+86 13812345678»就行",
    ],
    SensitiveKind.IP_ADDRESS: [
        "from «203.0.113.7»:8080.",
        "«10.0.0.1»/24",
        "DNS is «8.8.8.8»",
        "«2001:db8::8a2e:370:7334».",
        "ip:«2001:0db8:85a3:0000:0000:8a2e:0370:7334»",
        "http://[«fe80::1»]:80",
        "«::ffff:192.0.2.1»",
        "服务器«192.168.1.20»宕机",
    ],
    SensitiveKind.CREDENTIAL: [
        *(f"用«{token}», then" for token in TOKENS),
        f"Here: «{BEGIN}\n{NOISE}\nab==\n{END}» thanks",
        f'{{"pem": "«{BEGIN}\\n{NOISE}\\n{END}»\\n"}}',
        f"«{BEGIN}\n{NOISE}\n{NOISE}» and it was cut off",
        f"Authorization: Bearer «{NOISE}»",
        "Authorization: Basic «YWRhOmh1bnRlcg==»",
        f"Cookie: «sid={NOISE}; theme=dark»",
        f"api_key: «{HEX}»",
        f'{{"apiKey": "«{UUID}»"}}',
        f"AWS_SECRET_ACCESS_KEY=«{NOISE}/+x»\nDEBUG=1",
        f"https://example.com/?token=«{NOISE}»&page=2",
        f"my API key for the shop is «{NOISE}».",
        f"token: «{NOISE * 30}»",
        f"密钥是«{NOISE}»。",
        f"It is «{TOKENS[0]}».Then we left",
        f"Authorization: Bearer «17|{NOISE}»",
        f"api_key: «{HEX[:32]}.{NOISE[:16]}»",
        f"| **API key** | `«{NOISE}»` |",
        f"| Service | Token |\n| --- | --- |\n| shop | «{NOISE}» |",
        f"token: «{NOISE}». Send x«{NOISE}» and «{NOISE.upper()}»",
        f"token: «{NOISE * 30}» and again «{NOISE * 30}»",
    ],
    SensitiveKind.PASSWORD: [
        "my password is «hunter2».",
        "Username: bob\nPassword:\n  «Hunter22x»",
        "My password is «swordfish»",
        "The wifi password is «Tr0ub4dor&3!», don't share it",
        "my password for the bank is «s3cret»",
        "I changed my password to «Winter2024»",
        "the passphrase is «correct horse battery staple»",
        'the password is "«open the door»"',
        "password: «hunter2»",
        "password: «letmein»",
        "password: «123456»",
        "password: «$uperman»",
        '{"password": "«a b\\"c»", "n": 1}',
        '"{\\"password\\": \\"«hunter2»\\"}"',
        "DB_PASS=«letmein»\nDB_PORT=5432",
        "Server=db;Pwd=«hunter2»;User Id=sa",
        "log in with password «hunter2» please",
        "postgres://ada:«p@ss.word»@db.example.com/app",
        "curl -u ada:«hunter2» example.com",
        "mysql -u root -p«hunter2»",
        "«hunter2» is my password",
        "my password is «hunter2»...",
        "POSTGRES_PASSWORD=«secret»",
        "我的密码改成了«Abc@1234»",
        "My PIN is «4821».",
        "cvv «737»",
        "我的密码是«abc123»，别告诉别人",
        "密码：«１２３４５６»",
        "密码是«芝麻开门»。",
        "My password is «Zq1pass77x». I always use «Zq1pass77x» at work.",
        "«swordfish» again! My password is «swordfish», and swordfishing is my hobby",
        "My PIN is «2024». I set «2024» on 2024-05-03, in room 12024",
        "pw: «abcd1», pw: «abcd1!x», pw: «abcd2». Try «abcd1!x», «abcd1»!y or «abcd2»",
        "My password is «Zq1pass77x!» I use «Zq1pass77x» at work",
        "| password | «Zq1pass77x» |",
        "| user | ada |\n| Wifi password: | «swordfish» |\n| room | 12 |",
        "| Setting | Value |\n|---|---|\n| DB_PASSWORD | «a\\|b7.» |",
        "| Site | Password | Note |\n|:--|--|--:|\n| bank | «hunter2» | old |\n"
        "| | «open 4 me» | |\n| a | n/a | b |",
        "user | password\n--- | ---\nada | «letmein»",
        "user\tpassword\tnote\nada\t«letmein»\told",
        "password\t«hunter2»",
        'name,password,role\nada,«hunter2»,admin\nbo,"«a,b;c1»",member\n\nThanks, all, again',
        "| 账号 | 密码 |\n|---|---|\n| ada | «abc123» |",
        "| Card | PIN |\n|---|---|\n| blue | «4821» |",
    ],
    SensitiveKind.HEALTH: [
        "Ada is allergic to «peanuts»",
        "Allergic to «tree nuts and shellfish».",
        "She is allergic to «penicillin» and lives in Lisbon",
        "Ada has a severe «peanut» allergy",
        "allergies: «latex, pollen»",
        "I have «type 2 diabetes» and «asthma»",
        "Was diagnosed with «sarcoidosis» last year",
        "takes «20 mg of sertraline»",
        "I take «lisinopril» for «high blood pressure»",
        "He is on «metformin»",
        "I'm «pregnant»",
        "Ada is «lactose intolerant»",
        "Her mother has «breast cancer».",
        "Chart note: «type 2 diabetes», «metformin»",
        "«Chemo» starts on Monday",
        "blood type is «O+»",
        "我对«花生»过敏",
        "他患有«2型糖尿病和高血压»，每天服用«二甲双胍»",
    ],
    SensitiveKind.BIRTH_DATE: [
        "born on «3 May 1990»",
        "my birthday is «March 3»",
        "Ada was born in Leeds on «May 3rd, 1990».",
        "dob: «1990-01-02»",
        '"dateOfBirth": "«02/01/1990»"',
        "«3 March» is her birthday",
        "我的生日是«1990年5月3日»",
        "她«1990年5月»出生",
    ],
    SensitiveKind.ADDRESS: [
        "I live at «12 Baker Street»",
        "i live at «12 baker street» with my cat",
        "Lives at «221B Baker Street, London NW1 6XE».",
        "My address is «742 Evergreen Terrace, Apt 4, Springfield, IL 62704». Thanks",
        "We moved to «Hauptstraße 5, 10115 Berlin»",
        "home_address: «8 rue de la Paix»",
        "我住在«北京市朝阳区建国路88号3号楼502室»，很方便",
    ],
    SensitiveKind.DOCUMENT: [
        "passport number is «X1234567»",
        "driver's licence: «D123-4567-8901»",
        "护照号«E12345678»",
    ],
}

ORDINARY = [
    *(
        "",
        UUID,
        HEX,
        f"commit {HEX[:40]}",
        f"id: {UUID}",
        f"key: {UUID}",
        "call_" + NOISE,
        "toolu_01" + NOISE,
    ),
    *(
        "2024-05-03T12:30:45.123456+02:00",
        "call me on 2024-05-03 10:30",
        "call me at 10:30",
        "03.05.2024 12:00",
    ),
    *("1714737045", "1714737045123", "card created at 1714737045121", "phone_verified_at: 1714737045"),
    *(
        "called at 1714737045",
        "version 1.2.3.4",
        "v10.2.3.4",
        "Chrome/120.0.0.0",
        "numpy==1.26.4.1",
        "1.2.3.4.5",
    ),
    *(
        "$4,111,111.11",
        "It costs 1 250 000 000 euros",
        "+1 000 000 users",
        "0.4111111111111111",
        "+37.774929",
    ),
    *("order number 4111111111111111", "Invoice #415-555-2671", "order 219-09-9999", "订单号13812345678"),
    *(
        "tracking 9400 1000 0000 0000 0000 00",
        "ISBN 978-0-306-40615-7",
        "0-306-40615-2",
        "2019 2020 2021 2022",
    ),
    *("4111111111111112", "DE89370400440532013001", "110105194912310021", "000-12-3456", "message 12345678"),
    f"data:image/png;base64,iVBOR/{TOKENS[3]}/4111111111111111+AAAA==",
    *(
        "127.0.0.1:8000",
        "0.0.0.0",
        "x[100::2]",
        "std::vector",
        "00:1a:2b:3c:4d:5e",
        "aa:bb:cc:dd:ee:ff:00:11:22",
    ),
    *("logo@2x.png", "react@18.2.0", "git@github.com:ada/app.git", "ask @ada.lee", "谢谢@ada.lee"),
    *(
        "I forgot my password",
        "the password is required",
        "the password is wrong",
        "My password is too short",
    ),
    *(
        "the password is stored in the vault",
        "The password is case-sensitive.",
        "password is 12 characters long",
    ),
    *(
        "Password: must contain a digit",
        "password: null",
        'password: ""',
        "password: ********",
        "password: str",
    ),
    *("PASSWORD=${DB_PASSWORD}", 'password = os.environ["PW"]', "login(password=password)", "我忘记密码了"),
    *(
        "密码是什么？",
        "密码是错的",
        "I use a password manager",
        "postgres://ada:${PW}@db/app",
        "tests pass: 120",
    ),
    *(
        "max_tokens: 4000",
        "token: 4000",
        "api_key: YOUR_API_KEY",
        f"next_page_token: {NOISE}",
        "pin 13 is high",
    ),
    *(
        "The key is consistency",
        "the secret is patience",
        "the bearer of bad news",
        "sk-learn-compatible-models",
    ),
    *(
        "I'm sick of it",
        "Her star sign is Cancer",
        "I'm a Cancer",
        "a healthy margin",
        "allergic to meetings",
    ),
    *(
        "Does Ada have any allergies?",
        "What is Ada allergic to?",
        "Is Ada allergic to anything?",
        "你对什么过敏？",
    ),
    *(
        "her cancer research",
        "a pregnant pause",
        "It uses lithium batteries",
        "What medication does Ada take?",
    ),
    *(
        "lives in Lisbon",
        "lived in Lisbon for 3 years",
        "The office address is 1 Market Street",
        "我住在北京",
    ),
    *("When is Ada's birthday?", "The birthday party is on March 3", "My passport expires in 2027"),
    "| Field | Meaning |\n|---|---|\n| password | The password of the account |\n| token | required |",
    "| Password | Strength |\n|---|---|\n| ******** | weak |",
    "| Key | Value |\n|---|---|\n| colour | blue |\n| retries | 3 |",
    "Hello, I forgot my password\nSorry, Ada",
    "cat passwords | grep ada",
    *("my password is [PASSWORD]", "allergic to [HEALTH]", "Bearer [CREDENTIAL]", "[PHONE] 12345678"),
]

EXAMPLES = [(kind, marked) for kind, texts in MARKED.items() for marked in texts]


def unmarked(marked):
    return marked.replace("«", "").replace("»", "")


def rewritten(text, rewrite, kinds=ALL_KINDS):
    for start, end, kind in reversed(find_sensitive(text)):
        if kind in kinds:
            text = text[:start] + rewrite(text[start:end], kind) + text[end:]
    return text


def redacted(text, kinds=ALL_KINDS):
    return rewritten(text, lambda _, kind: kind.placeholder, kinds)


@pytest.mark.parametrize(("kind", "marked"), EXAMPLES, ids=range(len(EXAMPLES)))
def test_a_span_covers_the_whole_value_and_no_more(kind, marked):
    text = unmarked(marked)

    assert rewritten(text, lambda value, _: f"«{value}»") == marked
    assert {finding.kind for finding in find_sensitive(text)} == {kind}
    assert find_sensitive(redacted(text)) == []


@pytest.mark.parametrize("text", ORDINARY, ids=range(len(ORDINARY)))
def test_ordinary_text_is_left_alone(text):
    assert redacted(text) == text


def test_every_kind_has_examples():
    assert set(MARKED) == ALL_KINDS


def test_a_confidential_span_splits_a_restricted_one():
    found = [
        Finding(0, 20, SensitiveKind.ADDRESS),
        Finding(5, 10, SensitiveKind.PHONE),
        Finding(8, 15, SensitiveKind.CARD),
    ]

    assert merge_overlaps(found) == [
        (0, 5, SensitiveKind.ADDRESS),
        (5, 15, SensitiveKind.CARD),
        (15, 20, SensitiveKind.ADDRESS),
    ]


WHOLE = [unmarked(marked) for _, marked in EXAMPLES] + ORDINARY
PIECES = sorted({piece for _, marked in EXAMPLES for piece in marked.replace("»", "«").split("«")})
TEXTS = st.lists(
    st.tuples(
        st.sampled_from(WHOLE) | st.sampled_from(PIECES) | st.text(max_size=4),
        st.sampled_from(["", " ", ", "]),
    ),
    max_size=6,
).map(lambda parts: "".join(piece + joint for piece, joint in parts))
SPANS = st.builds(
    lambda start, length, kind: Finding(start, start + length, kind),
    st.integers(0, 30),
    st.integers(1, 12),
    st.sampled_from([SensitiveKind.CARD, SensitiveKind.HEALTH]),
)
quick = settings(max_examples=200, derandomize=True, deadline=None, database=None)


def edges(found):
    return [edge for start, end, _ in found for edge in (start, end)]


def covered(found, kinds):
    return {position for start, end, kind in found if kind in kinds for position in range(start, end)}


@quick
@given(TEXTS)
def test_spans_are_in_order_and_inside_the_text(text):
    found = find_sensitive(text)

    assert all(0 <= start < end <= len(text) for start, end, _ in found)
    assert edges(found) == sorted(edges(found))


@quick
@given(TEXTS)
def test_redacting_once_is_enough(text):
    assert find_sensitive(redacted(text)) == []


@quick
@given(st.lists(SPANS, max_size=8))
def test_settling_an_overlap_uncovers_nothing(found):
    settled = merge_overlaps(found)

    assert edges(settled) == sorted(edges(settled))
    for kinds in (ALL_KINDS, CONFIDENTIAL_KINDS):
        assert covered(settled, kinds) == covered(found, kinds)
