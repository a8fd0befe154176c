# SPDX-License-Identifier: GPL-2.0 OR MIT
"""Usage: rust_project.py CHECKOUT OUTPUT

Writes CHECKOUT/rust-project.json: the kernel's crates, as its own generator has listed them
in OUTPUT, and this project's, as Kbuild has compiled them there.
"""

import json
import os
import re
import sys
from pathlib import Path
from typing import Any

Crate = dict[str, Any]


def own_crates(output: Path) -> dict[str, tuple[str, list[str]]]:
    """Returns the root file and the dependencies of each crate, by its name."""
    crates = {}
    for record in sorted(output.rglob(".*.o.cmd")):
        text = record.read_text()
        source = re.search(r"^source_\S+ := (\S+\.rs)$", text, re.MULTILINE)
        if source:
            name = record.name[1:].removesuffix(".o.cmd")
            crates[name] = (
                str(output / source[1]),
                re.findall(r"--extern (\w+)", text),
            )
    return crates


def on_host(text: str) -> str:
    """Turns paths in the lab's root into host paths, if this script runs in that root."""
    if "LAB_ROOT" not in os.environ:
        return text
    places = {
        "/usr": os.environ["LAB_ROOT"].replace(
            "/cache", os.environ["LAB_HOST_CACHE"], 1
        )
        + "/usr",
        "/src": os.environ["LAB_HOST_TOP"],
        "/cache": os.environ["LAB_HOST_CACHE"],
    }
    return re.sub(
        r'"(/usr|/src|/cache)(?=[/"])',
        lambda found: json.dumps(places[found[1]])[:-1],
        text,
    )


def main(checkout: Path, output: Path) -> None:
    project = json.loads((output / "rust-project.json").read_text())
    crates: list[Crate] = project["crates"]
    # The kernel's generator appends wrong entries for external crates.
    while Path(crates[-1]["root_module"]).is_relative_to(checkout):
        crates.pop()
    kernel = next(crate for crate in crates if crate["display_name"] == "kernel")
    own = own_crates(output)
    names = [crate["display_name"] for crate in crates] + list(own)
    for name, (root, uses) in own.items():
        crates.append(
            {
                "display_name": name,
                "root_module": os.path.normpath(root),
                "edition": kernel["edition"],
                "is_workspace_member": True,
                "cfg": [*kernel["cfg"], "MODULE", "CONFIG_RDMA_RS_KUNIT_TEST"],
                "env": {
                    "RUST_MODFILE": name,
                    "RDMA_RS_GENERATED": str(output / "rust"),
                },
                "deps": [
                    {"crate": names.index(use), "name": use} for use in ["core", *uses]
                ],
                "source": {
                    "include_dirs": [str(Path(root).parent), str(output / "rust")],
                    "exclude_dirs": [],
                },
            }
        )
    (checkout / "rust-project.json").write_text(
        on_host(json.dumps(project, indent=1)) + "\n"
    )


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]))
