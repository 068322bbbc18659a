"""Prints a measured figure beside its target."""


def report(
    measure: str, value: float, unit: str = "", *, least: float | None = None, most: float | None = None
) -> None:
    verdict = ""
    if least is not None:
        verdict = f"at least {least:g}{unit}: {'met' if value >= least else 'MISSED'}"
    elif most is not None:
        verdict = f"at most {most:g}{unit}: {'met' if value <= most else 'MISSED'}"
    print(f"{measure:<72}{value:>9.2f}{unit:<5}{verdict}", flush=True)
