"""Turns YAML text into plain JSON values, and remembers where and how each one was written."""

import re
from dataclasses import dataclass
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.error import MarkedYAMLError
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode, SequenceNode
from ruamel.yaml.reader import ReaderError

from tidegate_policies.limits import MAX_FILE_BYTES, MAX_NESTING
from tidegate_policies.problems import BadInput, Problem
from tidegate_policies.values import plain_problem

TOO_DEEP = f"this is nested deeper than the limit of {MAX_NESTING} levels."
SIZE_LIMIT = f"the limit of {MAX_FILE_BYTES // 2**20} MB"

_CORE = "tag:yaml.org,2002:"
_TEXT_TAGS = {"str", "timestamp", "value", "merge", "yaml"}
_ODD_SPACE = re.compile(r"^ *+-?\xa0|^ *+[\w-]++:\xa0", re.MULTILINE)
_SURROGATE = re.compile("[\ud800-\udfff]")

# A ${…} that YAML breaks is read again with its punctuation swapped for Unicode's noncharacters, which YAML takes as
# letters. That shows what the writer meant, so the rest of the file can be checked in the same pass.
_EXPRESSION = re.compile(r"\$\{(?:[^{}\r\n]|\{[^{}\r\n]*+\})*+\}")
_PUNCTUATION = "{}[],:#"
_MASKS = "".join(chr(0xFDD0 + index) for index in range(len(_PUNCTUATION)))
_MASK = str.maketrans(_PUNCTUATION, _MASKS)
_UNMASK = str.maketrans(_MASKS, _PUNCTUATION)
_SWALLOWED = re.compile(r"[ \t]+#[^\s$]*\$\{.*")


@dataclass(slots=True)
class Written:
    """One value of a file. Aliases share it, so `size` and `height` are those of its full expansion."""

    value: Any
    line: int
    typed: str | None = None
    children: "dict[str | int, tuple[int, Written]] | None" = None  # each with the line of its key
    size: int = 1
    height: int = 0
    unreadable: bool = False


def read_yaml(text: str, file: str) -> tuple[Written, list[Problem]]:
    """Returns the tree and the mistakes that do not stop the reading; raises BadInput for one that does."""
    reader = _Reader(text, file, masked=False)
    try:
        tree = reader.read()
    except _SyntaxError as error:
        if repaired := _read_masked(text, file):
            return repaired
        raise BadInput(*error.problems) from None
    return (reader.cut_short and _read_masked(text, file)) or (tree, reader.problems)


def _read_masked(text: str, file: str) -> tuple[Written, list[Problem]] | None:
    masked = _EXPRESSION.sub(lambda found: found[0].translate(_MASK), text)
    if masked == text:
        return None
    reader = _Reader(masked, file, masked=True)
    try:
        tree = reader.read()
    except _SyntaxError:
        return None
    return (tree, reader.problems) if reader.wants_quotes else None


class _SyntaxError(BadInput):
    pass


class _Reader:
    def __init__(self, text: str, file: str, *, masked: bool) -> None:
        self.problems: list[Problem] = []
        self.cut_short = False  # an unquoted ${ has no end
        self.wants_quotes = False
        self._text = text
        self._file = file
        self._masked = masked
        self._anchored: dict[int, Written | None] = {}
        self._yaml = YAML(typ="safe", pure=True)
        self._yaml.max_depth = MAX_NESTING + 1  # it counts scalars too
        self._yaml.composer.warn_double_anchors = False

    def read(self) -> Written:
        try:
            root = self._yaml.compose(self._text)
        except MarkedYAMLError as error:
            raise _SyntaxError(self._explain(error)) from None
        except ReaderError as error:
            line = self._text.count("\n", 0, error.position) + 1
            raise self._fatal(line, f"the control character U+{error.character:04X} is not allowed here.") from None
        except RecursionError:  # before 0.19, ruamel has no max_depth
            raise self._fatal(None, TOO_DEEP) from None
        except (AssertionError, OverflowError, ValueError) as error:  # ruamel's answer to "%YAML 1.3" or "\UFFFFFFFF"
            raise self._fatal(None, f"this is not valid YAML: {error}.") from None
        return Written(None, 1) if root is None else self._node(root, 0, in_flow=False)

    def _explain(self, error: MarkedYAMLError) -> Problem:
        mark = error.problem_mark or error.context_mark
        what = ", ".join(str(part) for part in (error.context, error.problem) if part)
        if "maximum depth" in what:
            return Problem(TOO_DEEP, self._file, mark.line + 1)
        advice = ""
        if "'\\t'" in what:
            advice = " Indent with spaces, not tabs."
        elif "'`'" in what:
            advice = " Remove any Markdown fence, and put quotes around a value that starts with `."
        elif odd := _ODD_SPACE.search(self._text):
            line = self._text.count("\n", 0, odd.start()) + 1
            advice = f" Line {line} has a no-break space where YAML needs an ordinary one."
        elif "mapping values are not allowed" in what:
            advice = ' Check the indentation, and put quotes around a value that holds ": ".'
        elif "escape" in what:
            advice = " Use single quotes around a value that holds a backslash."
        elif "another document" in what:
            advice = ' Remove the "---" and what follows it.'
        elif error.context_mark and error.context_mark.line != mark.line:
            advice = f" Check the indentation, quotes and brackets from line {error.context_mark.line + 1} on."
        return Problem(f"this is not valid YAML: {what}.{advice}", self._file, mark.line + 1 if mark else None)

    def _fatal(self, line: int | None, message: str) -> BadInput:
        return BadInput(Problem(message, self._file, line))

    def _report(self, node: Node, message: str) -> None:
        self.problems.append(Problem(message, self._file, _line(node)))

    def _node(self, node: Node, depth: int, *, in_flow: bool) -> Written:
        if node.anchor is None:
            written = self._convert(node, depth, in_flow=in_flow)
        elif id(node) not in self._anchored:
            self._anchored[id(node)] = None
            written = self._anchored[id(node)] = self._convert(node, depth, in_flow=in_flow)
        elif known := self._anchored[id(node)]:
            written = known
        else:
            raise self._fatal(_line(node), f'the anchor "&{node.anchor}" contains an alias of itself.')
        if depth + written.height > MAX_NESTING:
            raise self._fatal(written.line, TOO_DEEP)
        if written.size > MAX_FILE_BYTES:
            raise self._fatal(written.line, f"with its aliases expanded, this is larger than {SIZE_LIMIT}.")
        return written

    def _convert(self, node: Node, depth: int, *, in_flow: bool) -> Written:
        if isinstance(node, ScalarNode):
            return self._scalar(node, in_flow=in_flow)
        if depth >= MAX_NESTING:
            raise self._fatal(_line(node), TOO_DEEP)
        if node.tag not in (f"{_CORE}map", f"{_CORE}seq"):
            self._report_tag(node)
        value: Any
        children: dict[str | int, tuple[int, Written]]
        if isinstance(node, SequenceNode):
            items = [self._node(item, depth + 1, in_flow=bool(node.flow_style)) for item in node.value]
            children = {index: (item.line, item) for index, item in enumerate(items)}
            value = [item.value for item in items]
        else:
            assert isinstance(node, MappingNode)
            children = self._entries(node, depth)
            value = {key: child.value for key, (_, child) in children.items()}
        size = 2 + sum(child.size + (len(key) if isinstance(key, str) else 0) for key, (_, child) in children.items())
        height = 1 + max((child.height for _, child in children.values()), default=0)
        return Written(value, _line(node), children=children, size=size, height=height)

    def _entries(self, node: MappingNode, depth: int) -> dict[str | int, tuple[int, Written]]:
        own: dict[str | int, tuple[int, Written]] = {}
        merged: dict[str | int, tuple[int, Written]] = {}
        in_flow = bool(node.flow_style)
        for key_node, value_node in node.value:
            if not isinstance(key_node, ScalarNode):
                self._report(key_node, "a key must be text. If this is {{ … }}, write ${…} instead, or add quotes.")
                continue
            key = self._string(key_node, in_flow=in_flow)
            child = self._node(value_node, depth + 1, in_flow=in_flow)
            if key_node.tag == f"{_CORE}merge":
                merged = self._merge(key_node, child) | merged
            elif key in own:
                self._report(key_node, f'the key "{key}" is repeated; it is also on line {own[key][0]}. Keep one.')
            else:
                own[key] = (_line(key_node), child)
        return merged | own

    def _merge(self, key_node: Node, source: Written) -> dict[str | int, tuple[int, Written]]:
        sources = [item for _, item in (source.children or {}).values()] if isinstance(source.value, list) else [source]
        if not all(isinstance(each.value, dict) for each in sources):
            self._report(key_node, '"<<" merges a mapping or a list of mappings, as in "<<: *defaults".')
            return {}
        return {key: entry for each in reversed(sources) for key, entry in (each.children or {}).items()}

    def _scalar(self, node: ScalarNode, *, in_flow: bool) -> Written:
        text = self._string(node, in_flow=in_flow)
        written = Written(text, _line(node), None if node.style else text, size=len(text) + 2)
        if not node.style and (lost := _SWALLOWED.match(self._text, node.end_mark.index)):
            whole = f"{text}{lost[0].rstrip()}".translate(_UNMASK)
            self._report(node, f'YAML drops the text from " #" on as a comment. Write it in quotes: {_quoted(whole)}')
        kind = str(node.tag).removeprefix(_CORE)
        if kind in _TEXT_TAGS:
            return written
        if kind not in ("null", "bool", "int", "float"):
            self._report_tag(node)
            written.unreadable = True
            return written
        try:
            value = self._yaml.constructor.yaml_constructors[node.tag](self._yaml.constructor, node)
        except (ValueError, LookupError):  # "_" and "0x_" look like integers to ruamel, and are text in YAML 1.2
            return written
        if plain_problem(value):
            self._report(node, f"JSON cannot hold this number. If it is text, write it in quotes: {_quoted(text)}")
            written.unreadable = True
        else:
            written.value = value
        return written

    def _report_tag(self, node: Node) -> None:
        tag = str(node.tag).replace(_CORE, "!!")
        self._report(node, f'the tag "{tag}" is not supported. Remove it, or put the value in quotes.')

    def _string(self, node: ScalarNode, *, in_flow: bool) -> str:
        text: str = node.value
        if self._masked:
            text = text.translate(_UNMASK)
            if not node.style and text != node.value:
                self._ask_for_quotes(node, text, in_flow=in_flow)
        elif not node.style and "${" in text and "${" in _EXPRESSION.sub("", text):
            self.cut_short = True
        if _SURROGATE.search(text):
            # JSON writes one character as a pair of escapes, which ruamel leaves apart.
            halves = text.encode("utf-16", "surrogatepass")
            try:
                return halves.decode("utf-16")
            except UnicodeDecodeError:
                self._report(node, "this text holds half of a surrogate pair, which is not a character.")
                return halves.decode("utf-16", "replace")
        return text

    def _ask_for_quotes(self, node: ScalarNode, text: str, *, in_flow: bool) -> None:
        if in_flow:
            cause = "inside { } or [ ]"
        elif sign := re.search(r":\s|\s#", text):
            cause = f'that holds "{sign[0]}"'
        else:
            return
        self.wants_quotes = True
        self._report(node, f"YAML breaks a ${{…}} {cause}. Write it in quotes: {_quoted(text)}")


def _line(node: Node) -> int:
    return int(node.start_mark.line) + 1


def _quoted(text: str) -> str:
    if '"' in text or "\\" in text:
        return "'" + text.replace("'", "''") + "'"
    return f'"{text}"'
