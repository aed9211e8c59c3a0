"""Writes the files that are made from the code: `make docs`."""

import json
from collections.abc import Iterator
from pathlib import Path

import api_reference

from seatrial.fixtures.collecting import collect
from seatrial.fixtures.selection import SUITES, describe
from seatrial.lab.faults import all_faults
from seatrial.profile import reference
from seatrial.registry import BUILT_IN

ROOT = Path(__file__).resolve().parent.parent
NOTE = "<!-- Made from the code by `make docs`. -->"


def catalogue() -> Iterator[str]:
    items = collect([str(SUITES), "--site=lab"])
    faults = [fault for _, fault in all_faults().values()]
    yield f"{NOTE}\n# Checks\n"
    yield f"There are {len(items)}. The last column names the [lab faults](faults.md) that turn each one red."
    for system, title in ((entry.name, entry.title) for entry in BUILT_IN):
        yield f"\n## {title}\n\n| Check | Proves | Markers | Creates | Turned red by |\n|---|---|---|---|---|"
        for item in items:
            if (check := describe(item)).system == system:
                marks = [
                    f"gpu ({check.gpus})" if m == "gpu" and check.gpus else m for m in check.markers if m != system
                ]
                marks += [f"needs `{key}`" for mark in item.iter_markers("requires") for key in mark.args]
                red = [f"`{fault.name}`" for fault in faults if check.id in fault.turns_red]
                cells = (f"`{check.id}`", check.proves, ", ".join(marks), ", ".join(check.creates), ", ".join(red))
                yield "| " + " | ".join(cell.replace("|", "\\|") for cell in cells) + " |"


def generated() -> dict[Path, str]:
    introduction = "Every key of a profile. [Profiles](profiles.md) explains the format."
    return {
        ROOT / "docs/checks.md": "\n".join(catalogue()) + "\n",
        ROOT / "docs/profile-reference.md": f"{NOTE}\n# Profile reference\n\n{introduction}\n\n{reference.markdown()}",
        ROOT / "docs/api.md": "\n".join([NOTE, *api_reference.page()]) + "\n",
        ROOT / "src/seatrial/__init__.pyi": api_reference.stub(),
        ROOT / "profiles/profile.schema.json": json.dumps(reference.json_schema(), indent=1) + "\n",
    }


if __name__ == "__main__":
    stale = {path: text for path, text in generated().items() if not path.exists() or path.read_text("utf-8") != text}
    for path, text in stale.items():
        path.write_text(text, encoding="utf-8")
        print(f"Rewrote {path.relative_to(ROOT)}")
