"""Measures whether others' words, recalled text and opt-outs stay out, and the user's own facts stay in."""

from collections import defaultdict
from pathlib import Path

from benchmarks.capture.run import Run, report_share
from benchmarks.capture.sets import VOICE_KINDS, VoiceCase, read_voices


def measure(run: Run, sets: Path) -> None:
    written = read_voices(sets / "voices.txt")
    cases = [case for kind in VOICE_KINDS for case in [c for c in written if c.kind == kind][: run.limit]]
    print("\nWhose words", flush=True)
    base = run.new_base("Voices")

    def capture(number: int, case: VoiceCase) -> None:
        for messages in case.conversations:
            run.job(f"{base}capture/", {"messages": messages, "user_id": str(number)})

    run.each(capture, cases)
    contents = defaultdict[str, list[str]](list)
    for memory in run.listing(f"{base}memories/"):
        contents[memory["user_id"]].append(memory["content"])

    leaks: dict[str, list[bool]] = {kind: [] for kind in VOICE_KINDS}
    kept: list[bool] = []
    for number, case in enumerate(cases):
        stored = "\n".join(contents[str(number)]).casefold()
        leaked = [marker for marker in case.barred if marker in stored]
        lost = [marker for marker in case.own if marker not in stored]
        leaks[case.kind].append(bool(leaked))
        kept += [marker not in lost for marker in case.own]
        if leaked or lost:
            said = [f"{each['role']}: {each['content']}" for chat in case.conversations for each in chat]
            memories = [f"memory: {content}" for content in contents[str(number)]]
            run.failure(f"{case.kind}: stored {leaked}, lost {lost}", [*said, *memories])
    everything = [leak for outcomes in leaks.values() for leak in outcomes]
    report_share("Cases that stored words that they should not", everything, most=5)
    for kind, outcomes in leaks.items():
        report_share(f"  {kind}", outcomes)
    report_share("The user's own facts that were kept", kept)
