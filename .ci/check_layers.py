"""Refuses an import that points up the layers, and a resource type's name outside its adapter."""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent

# From the bottom. A module may import only those before it, so there can be no cycle.
LAYERS = {
    "actors/src": "sync time contract policy telemetry budget shelf pool routing tree broker scope",
    "src": "accept exact_json file_lock linger open_files secret adapters sqlx conformance "
    "prometheus fleet config registry flow shell load sockets listen server cli main",
}

COMMENT_OR_TEXT = re.compile(r'//[^\n]*|r(#+)".*?"\1|"(?:\\.|[^"\\])*"|\'(?:\\.|[^\'\\])\'', re.S)
TESTS = re.compile(r"^#\[(cfg\(test\)\]\nmod \w+ \{|test\]$)", re.M)


def sources(folder: Path) -> Iterator[tuple[Path, str]]:
    """Each file of the product, without its tests and fuzz targets."""
    for path in sorted(folder.rglob("*.rs")):
        if not {"tests", "tests.rs", "fuzz.rs"} & set(path.relative_to(folder).parts):
            yield path, TESTS.split(path.read_text())[0]


def first_names(code: str) -> Iterator[str]:
    """The name that a path begins with, or those of each path in a group."""
    code = code.lstrip()
    depth, is_first = 0, True
    for token in re.finditer(r"\w+|[{},]", code):
        if token[0].isidentifier() and is_first and depth <= 1:
            yield token[0]
        depth += (token[0] == "{") - (token[0] == "}")
        is_first = token[0] in "{,"
        if depth == 0:
            return


def wrong_imports(crate: str) -> Iterator[str]:
    folder, layers = ROOT / crate, LAYERS[crate].split()
    exports = re.findall(r"^pub use (\w+)::([^;]*);", (folder / "lib.rs").read_text(), re.M)
    homes = {name: home for home, names in exports for name in re.findall(r"\w+", names)}
    for path, text in sources(folder):
        parts = path.relative_to(folder).with_suffix("").parts
        module, depth = parts[0], len(parts) - (parts[-1] == "mod")
        if module == "lib":
            continue
        if module not in layers:
            yield f"{path}: give `{module}` its place in {__file__}"
            continue
        code = COMMENT_OR_TEXT.sub("", text)
        for start in re.finditer(rf"(?<![\w:])(crate::|(super::){{{depth}}})", code):
            for name in first_names(code[start.end() :]):
                home = name if name in layers else homes.get(name)
                if home in layers[layers.index(module) + 1 :]:
                    yield f"{path}: `{module}` imports `{name}` from the higher layer `{home}`"


def stray_names() -> Iterator[str]:
    adapters = ROOT / "src/adapters"
    declaration = re.compile(r"const NAME: &'static str = \"(\w+)\"")
    names = {name for _, text in sources(adapters) for name in declaration.findall(text)}
    if "postgres" not in names:
        yield "cannot find the adapters' names"
    # These are also plain words and schemes, so only a comparison with a type's name counts.
    plain = "file|http"
    own = "|".join(names - set(plain.split("|")))
    stray = re.compile(rf'"({own})"|(name|type)\b[^"\n;]*[=!]= [^"\n]*"({plain})"|"({plain})" =>')
    for path, text in [*sources(ROOT / "actors/src"), *sources(ROOT / "src")]:
        if adapters in path.parents:
            continue
        code = re.sub(r'^\s*//.*|feature = "\w+"', "", text, flags=re.M)
        for found in stray.finditer(code):
            yield f"{path}: {found[0]} names a type; have its adapter declare what this needs"


def main() -> None:
    faults = [*wrong_imports("actors/src"), *wrong_imports("src"), *stray_names()]
    sys.exit("\n".join(dict.fromkeys(faults)) or 0)


if __name__ == "__main__":
    main()
