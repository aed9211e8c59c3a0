"""One task of a scatter: applies the function in function.py to one file of inputs. Runs on Python 3.6 and later."""

import pickle
import runpy
import sys
from pathlib import Path

CANNOT_LOAD = 65


def main(name: str, index: str) -> int:
    what = "the function"
    try:
        function = runpy.run_path("function.py")[name]
        what = "the pickled inputs"
        inputs = pickle.loads(Path("inputs." + index).read_bytes())
    except (SyntaxError, ImportError, AttributeError, ValueError, pickle.UnpicklingError) as error:
        print(f"it cannot load {what}: {type(error).__name__}: {error}", file=sys.stderr)
        return CANNOT_LOAD
    Path("results." + index).write_bytes(pickle.dumps([function(item) for item in inputs], 4))
    return 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
