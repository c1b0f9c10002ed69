"""Lists traxel's public names, signatures and flags, or checks that a released list still holds.

    public_api.py DOCS COMMAND             prints the list
    public_api.py DOCS COMMAND RELEASED    fails if a line of that file is gone

DOCS is what `cargo doc` wrote for the `traxel` crate, and COMMAND is the `traxel` binary.
"""

import html
import re
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

DECLARATION = re.compile(r'<pre class="rust item-decl">(.*?)</pre>', re.DOTALL)
HEADER = re.compile(r'<section id="([^"]*)"((?:(?!<section).)*?)</section>', re.DOTALL)
SIGNATURE = re.compile(r'class="code-header">(.*?)</h[34]>', re.DOTALL)
FIELD = re.compile(
    r'id="(?:structfield|(variant\.\w+\.)field)\.\w+".*?<code>(.*?)</code>', re.DOTALL
)
REEXPORT = re.compile(r'id="reexport\.([^"]*)"')
# These follow from the others, or are not stable.
IMPLIED = re.compile(r"impl.* (!\w+|Freeze|UnsafeUnpin|StructuralPartialEq) for ")
# These parts of a page are another crate's, and change with it.
FOREIGN = re.compile(
    r'id="deref-methods.*?id="trait-implementations"|id="(blanket-implementations|aliased-type)".*',
    re.DOTALL,
)
# The compiler finds the bounds of these, in no fixed order.
AUTOMATIC = re.compile(r"( (?:Send|Sync|Unpin|\w*UnwindSafe) for .*?) where .*")
# Released text, and what stands for it now and allows all that it did. tests/train/released.rs
# uses each in the released way.
WIDENED = {
    "-> impl Schedule + Clone": "-> Curve",
    "Tree for Rate<S> where S: Tree": "Tree for Rate<S> where S: Setting",
    "Problem>::Carry: Tree\n": "Problem>::Carry: Tree, Arc<[Vec<usize>]>: Fixed + Clone\n",
    "| pub struct Embedding\n": "| #[non_exhaustive]pub struct Embedding\n",
    "| pub struct Gru\n": "| #[non_exhaustive]pub struct Gru\n",
}


def plain(markup: str) -> str:
    """Code on one line, without the names of parameters, which no caller depends on."""
    text = re.sub(r"<summary.*?</summary>|<a [^>]*tooltip.*?</a>", "", markup)
    text = html.unescape(re.sub(r"<[^>]*>", "", text.replace('<div class="where">', " ")))
    text = re.sub(r"\s+", " ", text).replace("( ", "(").replace(", )", ")").strip(" ,")
    return re.sub(r"(?<=[(,] |.\()[a-z_0-9]+: ", "", text) if " fn " in f" {text}" else text


def promises(page: str) -> Iterator[str]:
    """What the page of one item promises."""
    page = FOREIGN.sub("", page)
    yield from (f"pub use {name}" for name in REEXPORT.findall(page))
    for declaration in map(plain, DECLARATION.findall(page)):
        # A variant or a field that is added to any other would break a user's pattern or literal.
        is_open = re.search(r"^#\[non_exhaustive\]|private fields|\btrait ", declaration)
        yield declaration.split(" {")[0] if is_open else declaration
    yield from (variant + plain(field) for variant, field in FIELD.findall(page))
    required, owner = [], ""
    for name, section in HEADER.findall(page):
        for signature in map(plain, SIGNATURE.findall(section)):
            if name.startswith("impl"):
                owner = signature
                if not IMPLIED.match(signature) and " for " in signature:
                    yield AUTOMATIC.sub(r"\1", signature)
            # The trait's own page has the signatures of its methods.
            elif " for " not in owner or name.startswith("associatedtype"):
                yield f"{owner}: {signature}" if owner else signature
        if name.startswith("tymethod"):
            required.append(name.removeprefix("tymethod."))
    if required:
        yield f"requires {', '.join(required)}"


def flags(command: list[str]) -> Iterator[str]:
    """The flags and their listed values, of a command and of those under it."""
    text = subprocess.run([*command, "-h"], capture_output=True, text=True, check=True).stdout
    name = " ".join(["traxel", *command[1:]])
    for entry in re.split(r"\n(?= {2,6}-)", text)[1:]:
        spellings = re.findall(r"(?<!\S)-[-\w]+", re.split(r"  |\n", entry.strip())[0])
        listed = re.search(r"\[possible values: (.*?)\]", " ".join(entry.split()))
        values = listed[1].split(", ") if listed else []
        yield from (f"{name} {flag}" for flag in spellings)
        yield from (f"{name} {spellings[-1]} {value}" for value in values)
    listing = text.partition("Commands:\n")[2].partition("\n\n")[0]
    for below in re.findall(r"^  (?!help)(\S+)", listing, re.MULTILINE):
        yield from flags([*command, below])


def main(docs: str, command: str, released: str | None = None) -> None:
    lines = set(flags([command]))
    for path in Path(docs).rglob("*.html"):
        *modules, file = path.relative_to(docs).parts
        item = "::".join([*modules, *file.split(".")[1:-1]]) or "traxel"
        lines.update(f"{item} | {line}" for line in promises(path.read_text()))
    if released is None:
        print(*sorted(lines), sep="\n")
        return
    promised = Path(released).read_text()
    for old, new in WIDENED.items():
        promised = promised.replace(old, new)
    if gone := sorted(set(promised.splitlines()) - lines):
        sys.exit("\n  ".join(["error: these were released, and are gone or changed:", *gone]))


if __name__ == "__main__":
    main(*sys.argv[1:])
