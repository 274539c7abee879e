"""Show versions, cards and compilers, and run each way of loading against the reference.

Exits with 0 where the loader is usable.
"""

from __future__ import annotations

import argparse

from ..display.terminal import printable


def add_arguments(parser: argparse.ArgumentParser) -> None:
    text = "try this device alone, and exit with 1 unless every way that is installed works there"
    parser.add_argument("--device", choices=("cpu", "cuda"), help=text)


def run(options: argparse.Namespace) -> int:
    from ..comparison.doctor import describe_machine, try_paths

    for name, fact in describe_machine().items():
        print(f"{name:<13} {printable(fact)}", flush=True)
    print()
    findings = []
    for finding in try_paths(options.device):
        findings.append(finding)
        print(
            f"{'ok' if finding.works else 'NO':<3} {finding.path:<25} {printable(finding.detail)}",
            flush=True,
        )
    if options.device:
        failed = [
            finding.path for finding in findings if finding.is_installed and not finding.works
        ]
        print(f"\nFailed: {'; '.join(failed)}." if failed else f"\nAll work on {options.device}.")
        return 1 if failed else 0
    usable = any(finding.works for finding in findings)
    print(f"\nThe loader is {'usable' if usable else 'not usable'} here.")
    return 0 if usable else 1
