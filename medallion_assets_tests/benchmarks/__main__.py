"""python -m medallion_assets_tests.benchmarks [NAME[:PART]...] [--scale X]. The last line of output is JSON."""

import argparse
import importlib
import json
import pkgutil
from pathlib import Path


def main() -> None:
    """A benchmark is a module here with `measure(scale)`; helpers' names start with an underscore.

    One that has `PARTS` and `measure_part(part, scale)` can be run a part at a time, as in `shapes:old`.
    """
    known = [
        module.name
        for module in pkgutil.iter_modules([str(Path(__file__).parent)])
        if not module.name.startswith(("_", "test_"))
    ]
    parser = argparse.ArgumentParser(prog=f"python -m {__package__}", description="Time Medallion on generated data.")
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"any of {', '.join(known)}; all if none is given")
    parser.add_argument("--scale", type=float, default=1.0, help="the share of the full size to run")
    arguments = parser.parse_args()
    if unknown := {name.partition(":")[0] for name in arguments.names} - set(known):
        parser.error(f"there is no benchmark {min(unknown)}; choose from {', '.join(known)}")
    if arguments.scale <= 0:
        parser.error("--scale must be above 0")

    results = {}
    for name in arguments.names or known:
        print(name, flush=True)
        benchmark, _, part = name.partition(":")
        module = importlib.import_module(f"{__package__}.{benchmark}")
        if part and part not in (parts := getattr(module, "PARTS", ())):
            parser.error(f"{benchmark} has no part {part}; its parts are: {', '.join(parts) or 'none'}")
        results[name] = module.measure_part(part, arguments.scale) if part else module.measure(arguments.scale)
        for figure, value in results[name].items():
            print(f"  {figure:44} {value:14,.2f}", flush=True)
    print(json.dumps(results))


if __name__ == "__main__":
    main()
