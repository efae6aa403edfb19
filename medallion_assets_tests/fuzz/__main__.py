"""python -m medallion_assets_tests.fuzz [READER ...] [--seeds N] [--first SEED]"""

import argparse
import sys
import tempfile
import traceback
from collections import Counter

from medallion_assets_tests.fuzz import READERS, attempt


def main():
    parser = argparse.ArgumentParser(description="Fuzz the contract, envelope and CSV readers.")
    parser.add_argument("readers", nargs="*", metavar="READER", help=f"Any of {', '.join(READERS)}; else all.")
    parser.add_argument("--seeds", type=int, default=2000)
    parser.add_argument("--first", type=int, default=0)
    options, failed = parser.parse_args(), 0
    if unknown := set(options.readers) - READERS.keys():
        parser.error(f"there is no reader {min(unknown)}")
    for reader in options.readers or READERS:
        ends = Counter()
        for seed in range(options.first, options.first + options.seeds):
            with tempfile.TemporaryDirectory() as folder:
                try:
                    ends[attempt(reader, seed, folder)] += 1
                except KeyboardInterrupt:
                    raise
                except BaseException:  # a panic in Polars is no Exception
                    ends["FAILED"] += 1
                    print(
                        f"Replay with: {reader} --first {seed} --seeds 1\n{traceback.format_exc(-4)[-1500:]}",
                        flush=True,
                    )
        print(f"{reader}: {', '.join(f'{count:,} {end}' for end, count in ends.most_common())}", flush=True)
        failed += ends["FAILED"]
    return int(bool(failed))


sys.exit(main())
