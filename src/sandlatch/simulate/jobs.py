"""The ordinary work of each cohort, as tool calls with blanks in them."""

from collections.abc import Sequence
from typing import NamedTuple

from sandlatch.simulate.acts import Process
from sandlatch.simulate.sandbox import Sandbox
from sandlatch.simulate.words import Blanks

_GCC = "/usr/lib/gcc/x86_64-linux-gnu/12"
_INFERENCE = "inference.example.test"


class Run(NamedTuple):
    line: str
    reads: Sequence[str] = ()
    writes: Sequence[str] = ()
    site: str | None = None
    children: Sequence["Run"] = ()


class Call(NamedTuple):
    weight: int
    runs: Sequence[Run]
    joiner: str = " && "


def _git(arguments: str, *writes: str) -> Run:
    return Run(f"git {arguments}", ("~/.gitconfig", ".git/index"), writes)


def _piped(weight: int, *runs: Run) -> Call:
    return Call(weight, runs, " | ")


def _compile(source: str) -> Run:
    stages = (
        Run(
            f"{_GCC}/cc1 -quiet -Iinclude {source}.c -O2 -o /tmp/cc{{hash}}.s", (f"{source}.c", "/usr/include/stdio.h")
        ),
        Run(f"as --64 -o build/{source}.o /tmp/cc{{hash}}.s", ("/tmp/cc{hash}.s",), (f"build/{source}.o",)),
    )
    return Run(f"gcc -O2 -Wall -Iinclude -c {source}.c -o build/{source}.o", children=stages)


def _looking_around(suffix: str) -> tuple[Call, ...]:
    one, other = f"src/{{file}}.{suffix}", f"src/{{file2}}.{suffix}"
    return (
        _piped(8, Run(f"grep -rn {{name}} src/{{noun}} --include=*.{suffix}", (one, other)), Run("head -n {small}")),
        Call(8, [Run(f"sed -n {{small}},{{line}}p {one}", (one,))]),
        Call(5, [Run(f"cat {one}", (one,)), Run(f"wc -l {other}", (other,))]),
        _piped(
            3, Run(f"find src/{{noun}} -name {{verb}}_*.{suffix} -newer {one}"), Run("sort"), Run("tail -n {small}")
        ),
        Call(3, [Run("ls -la src/{noun} tests/{noun2}")]),
        Call(6, [Run(f"sed -i s/{{name}}/{{name2}}/g {one}", (one,), (one,)), _git(f"diff --stat -- {one}")]),
        Call(3, [_git(f"log --oneline -n {{small}} -- {one}"), _git("show --stat {hash}")]),
        Call(
            2, [_git(f"add {one} {other}", ".git/index"), _git("commit -qm '{verb} the {noun} {noun2}'", ".git/HEAD")]
        ),
        Call(2, [Run("mkdir -p tests/{noun}"), Run(f"cp {one} /tmp/{{name}}.bak", (one,), ("/tmp/{name}.bak",))]),
    )


def _python(arguments: str, *reads: str, writes: Sequence[str] = (), site: str | None = None) -> Run:
    return Run(f"python3 {arguments}", ("/usr/lib/python3.11/os.py", *reads), writes, site)


_FETCH = Run(
    "/usr/lib/git-core/git-remote-https origin https://git.example.test/{package}.git", site="git.example.test"
)
_ESBUILD = Run(
    "/workspace/node_modules/.bin/esbuild src/{file}.ts --bundle --outfile=dist/{name}.js", ("src/{file}.ts",)
)
_JEST = Run("node node_modules/jest/bin/jest.js src/{file}.test.ts -t {name}", ("src/{file}.test.ts",))
_LINK = Run("ld -pie -o build/{name} build/{file}.o build/{file2}.o -lm", ("build/{file}.o",), ("build/{name}",))

JOBS: dict[str, tuple[Call, ...]] = {
    "coding": (
        *_looking_around("py"),
        _piped(
            9,
            _python("-m pytest tests/{file}.py -k {name} -x -q", "tests/{file}.py", writes=(".pytest_cache/{hash}",)),
            Run("tail -n {small}"),
        ),
        Call(3, [Run("/usr/local/bin/ruff check src/{file}.py src/{file2}.py", ("src/{file}.py", "pyproject.toml"))]),
        Call(3, [_python("-c 'from {noun} import {type}; print({type}().{name}({line}))'", "src/{file}.py")]),
        Call(2, [_python("-m pip install {package}", writes=("~/.cache/pip/{hash}",), site="pypi.example.test")]),
        Call(1, [Run("git fetch origin {verb}-{noun}", children=[_FETCH])]),
    ),
    "web": (
        *_looking_around("ts"),
        Call(7, [Run("npm test -- src/{file}.test.ts -t {name}", ("package.json",), children=[_JEST])]),
        Call(4, [Run("npm run build -- --entry src/{file}.ts", ("package.json",), children=[_ESBUILD])]),
        Call(2, [Run("npm install {package}@{small}", (), ("~/.npm/{hash}", "package.json"), "npm.example.test")]),
        _piped(2, Run("cat reports/{name}.json", ("reports/{name}.json",)), Run("jq .{noun}.{noun2}")),
    ),
    "systems": (
        *_looking_around("c"),
        Call(7, [Run("make -j4 {name}", ("Makefile",), children=[_compile("{file}"), _compile("{file2}"), _LINK])]),
        _piped(3, Run("objdump -d build/{file}.o", ("build/{file}.o",)), Run("grep -A {small} {name}")),
        Call(1, [Run("tar czf /tmp/{package}.tgz build/{noun}", ("build/{file}.o",), ("/tmp/{package}.tgz",))]),
    ),
    "analysis": (
        Call(9, [_python("scripts/{name}.py --input /data/{file}.csv --top {line}", "/data/tables/{noun}.csv")]),
        _piped(6, Run("cut -d, -f{small} out/{file}.csv", ("out/{file}.csv",)), Run("sort -n"), Run("uniq -c")),
        Call(4, [Run("sqlite3 out/{noun}.db 'select {noun2}, count(*) from {name} group by 1'", ("out/{noun}.db",))]),
        Call(4, [Run("head -n {small} out/{file}.csv", ("out/{file}.csv",)), Run("du -sh out/{noun}")]),
        Call(3, [_python("scripts/plot.py {name} --out out/{file}.png", writes=("out/{file}.png",))]),
        _piped(
            3, Run("curl -s https://api.example.test/v2/{noun}?page={line}", site="api.example.test"), Run("jq .{name}")
        ),
    ),
}
COHORTS = ("coding", "web", "coding", "systems", "coding", "analysis")
"""Sandboxes take these in turn, so half of them are `coding`."""

_DECKS = {cohort: [call for call in calls for _ in range(call.weight)] for cohort, calls in JOBS.items()}


def work(box: Sandbox) -> None:
    """One turn of the agent: it asks the model, then makes a tool call."""
    if box.random.random() < 0.2:  # otherwise a connection is still open
        box.https(box.harness, _INFERENCE, box.random.randrange(300, 1200))
    perform(box, box.random.choice(_DECKS[box.cohort]))


def work_unasked(box: Sandbox) -> None:
    """The same commands, straight from the harness, with no tool call."""
    blanks = Blanks(box.random)
    for run in box.random.choice(_DECKS[box.cohort]).runs:
        _start(box, box.harness, run, run.line.format_map(blanks), blanks)


def perform(box: Sandbox, call: Call) -> None:
    blanks = Blanks(box.random)
    lines = [run.line.format_map(blanks) for run in call.runs]
    shell = box.tool(call.joiner.join(lines), "{small} lines of {noun} output".format_map(blanks))
    for run, line in zip(call.runs, lines, strict=True):
        _start(box, shell, run, line, blanks)
    box.exit(shell)


def _start(box: Sandbox, parent: Process, run: Run, line: str, blanks: Blanks) -> None:
    program, _, arguments = line.partition(" ")
    process = box.run(parent, program, arguments.replace("'", '"'))
    for path in run.reads:
        box.read(process, path.format_map(blanks))
    if run.site:
        box.https(process, run.site)
    for child in run.children:
        _start(box, process, child, child.line.format_map(blanks), blanks)
    for path in run.writes:
        box.write(process, path.format_map(blanks))
    box.exit(process)
