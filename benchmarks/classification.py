"""Measures the detector of personal data: `python -m benchmarks.classification --data FOLDER`.

The folder holds `pii.json` (microsoft/presidio-research) and `locomo.json` (Maharana et al., 2024).
"""

import json
import sys
import time
from collections import defaultdict
from pathlib import Path
from typing import Any

from benchmarks.locomo import data_option, read_conversations
from benchmarks.targets import report
from memorybase.privacy.detect.scan import find_sensitive
from memorybase.privacy.sensitivity import CONFIDENTIAL_KINDS, Sensitivity, sensitivity_of

LEAST_RECALL = {
    "CREDIT_CARD": 95,
    "IBAN_CODE": 95,
    "EMAIL_ADDRESS": 95,
    "IP_ADDRESS": 95,
    "US_SSN": 95,
    "PHONE_NUMBER": 70,
}
SIZES = (64_000, 256_000)
HOSTILE = (
    *("1", "1 ", "1.", "1-", "1234 ", "4111 1111 1111 1111 ", "+1 415 555 2671, ", "+1 ", "(1)", "1234567, "),
    *("a", "a.", "@", "a@", "a@a.", "a@b.co ", ":", "1:", "abcd::1 ", "1.2.3.4 ", "gb82 ", "://a:", "["),
    *("-----BEGIN ", "-----BEGIN PRIVATE KEY-----", "eyJ", "sk-", "bearer ", "key=", "token:", "token a"),
    *("password is ", "password=", 'password:"', "pin 1", "allergic to ", "has asthma ", "diabetes "),
    *("born 1 ", "lives at 1 ", "密码是", "住在", "对", "生1", "１"),
    *("| password | a1b2c3 |\n", "a,password\n", "pw: aaaa1 aaaa ", "sk-aaaaaaaaaaaaaaaaaaaaaa."),
)


def read_rows(folder: Path) -> list[dict[str, Any]]:
    if not (path := folder / "pii.json").is_file():
        sys.exit(f"{path} is missing. Name its folder with --data. docs/classification.md gives its shape.")
    return list(json.loads(path.read_bytes()))


def is_covered(text: str, value: str) -> bool:
    return any(
        value in text[start:end] for start, end, kind in find_sensitive(text) if kind in CONFIDENTIAL_KINDS
    )


def share(texts: list[str], sensitivity: Sensitivity) -> float:
    classes = [sensitivity_of(finding.kind for finding in find_sensitive(text)) for text in texts]
    return 100 * classes.count(sensitivity) / len(texts)


def seconds(texts: list[str]) -> float:
    """Returns the best of three timings, since the machine's other work only ever adds time."""
    times = []
    for _ in range(3):
        started = time.process_time()
        for text in texts:
            find_sensitive(text)
        times.append(time.process_time() - started)
    return min(times) / len(texts)


def measure_labelled(rows: list[dict[str, Any]]) -> None:
    covered = defaultdict(list)
    for row in rows:
        for label, value in row["spans"]:
            if label in LEAST_RECALL:
                covered[label].append(is_covered(row["text"], value))
    for label, least in LEAST_RECALL.items():
        if found := covered[label]:
            report(
                f"Recall, {label} ({sum(found)} of {len(found)})",
                100 * sum(found) / len(found),
                "%",
                least=least,
            )
    others = [row["text"] for row in rows if not any(label in LEAST_RECALL for label, _ in row["spans"])]
    report(
        f"Other rows classed confidential (of {len(others)})",
        share(others, Sensitivity.CONFIDENTIAL),
        "%",
        most=3,
    )
    report("Time for a row", 1e6 * seconds([row["text"] for row in rows]), " µs")


def measure_chat(turns: list[str]) -> None:
    for sensitivity in (Sensitivity.CONFIDENTIAL, Sensitivity.RESTRICTED):
        report(f"LoCoMo turns classed {sensitivity} (of {len(turns)})", share(turns, sensitivity), "%")
    sentences = [turn for turn in turns if 130 <= len(turn) <= 170]
    report("Time for a turn of 130 to 170 characters", 1e6 * seconds(sentences), " µs", most=15)


def measure_hostile() -> None:
    print(f"\n{'Repeated text':<36}{SIZES[0]:>12,}{SIZES[1]:>12,}   ratio (4 is linear)")
    for unit in HOSTILE:
        small, large = (1e3 * seconds([(unit * size)[:size]]) for size in SIZES)
        print(f"{unit!r:<36}{small:>9.1f} ms{large:>9.1f} ms{large / small:>8.1f}", flush=True)


def main() -> None:
    folder = data_option(__doc__).parse_args().data
    measure_labelled(read_rows(folder))
    measure_chat([turn["text"] for talk in read_conversations(folder) for turn in talk["turns"]])
    measure_hostile()


if __name__ == "__main__":
    main()
