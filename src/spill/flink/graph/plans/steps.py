"""The operators of a task, as its description in the REST plan shows them. Here each is called a step.

`pipeline.vertex-description-mode` chooses between two forms, and both are escaped as HTML:

    TREE   a<br/>:- b<br/>:  +- c<br/>+- d<br/>
    CASCADING   a -&gt; (b -&gt; c , d)

A step of an SQL job has the number of its node, as in `[8]:Join(...)` or `totals[12]: Writer`.
"""

import html
import re
from dataclasses import dataclass, field

_LINE_BREAK = "<br/>"
_BRANCH = re.compile(r"((?:[: ]  )*+)([:+])- ")
_BRANCH_WIDTH = 3
# A window is called `'w$`, as in `start('w$)`, and that apostrophe starts no literal.
_CASCADE_MARK = re.compile(r" -> \(| -> | , |[()\[\]]|'(?!w\$\))")
_NUMBER_FIRST = re.compile(r"\[([0-9]{1,9})\]:(.*)", re.DOTALL)
_NUMBER_AFTER_TABLE = re.compile(r"(?:Source: |Sink: )?(.+?)\[([0-9]{1,9})\](?:: .+)?", re.DOTALL)
_WORD = re.compile(r"([A-Z]\w*)[(\[]")
_SOURCE_TABLE = re.compile(r"TableSourceScan\(table=\[\[(?:[^,\]]*, [^,\]]*, )?(.*?)(?:\]\]|, \w+=\[)")
_SINK_TABLE = re.compile(r"Sink\(table=\[(?:[^.\]]*\.[^.\]]*\.)?(.*?)\]")


@dataclass(eq=False)
class Step:
    label: str
    # The steps that are chained to it, in the order of its outputs.
    children: list["Step"] = field(default_factory=list)

    @property
    def number(self) -> int | None:
        if found := _NUMBER_FIRST.match(self.label):
            return int(found[1])
        found = _NUMBER_AFTER_TABLE.fullmatch(self.label)
        return int(found[2]) if found else None

    @property
    def text(self) -> str:
        """Without the number in front."""
        found = _NUMBER_FIRST.match(self.label)
        return found[2] if found else self.label

    @property
    def word(self) -> str:
        return word_of(self.text)

    @property
    def table(self) -> str | None:
        """The table that it reads or writes, if it says so."""
        if _NUMBER_FIRST.match(self.label) is None and (found := _NUMBER_AFTER_TABLE.fullmatch(self.label)):
            return found[1]
        return table_of(self.text)

    @property
    def name(self) -> str:
        """What Flink calls the operator, unless the job gave it a name that differs from its description."""
        if not (_NUMBER_FIRST.match(self.label) and self.word):
            return self.label
        if self.table is None:
            return f"{self.word}[{self.number}]"
        return f"{'Sink' if self.word == 'Sink' else 'Source'}: {self.table}[{self.number}]"


def word_of(description: str) -> str:
    """What kind of SQL operator it describes, such as `Join`. Empty for any other text."""
    found = _WORD.match(description)
    return found[1] if found else ""


def table_of(description: str) -> str | None:
    found = _SOURCE_TABLE.match(description) or _SINK_TABLE.match(description)
    return found[1] if found else None


def parse_steps(description: str) -> list[Step]:
    """The task's first step comes first, and every step before its children. Empty if the text shows none."""
    if description.endswith(_LINE_BREAK):
        return _tree(list(map(html.unescape, description.split(_LINE_BREAK)[:-1])))
    return _cascade(html.unescape(description.replace(_LINE_BREAK, "\n"))) if description else []


def output_order(steps: list[Step]) -> list[Step]:
    """In the order in which Flink numbers their outputs: every step after its children."""
    reverse, waiting = [], steps[:1]
    while waiting:
        reverse.append(waiting.pop())
        waiting += reverse[-1].children
    return reverse[::-1]


def _tree(lines: list[str]) -> list[Step]:
    steps = [Step(lines[0])]
    texts = [[lines[0]]]
    # By depth, the step that a line may be chained to. None once it has had its last child.
    parents: list[Step | None] = [steps[0]]
    for line in lines[1:]:
        branch = _BRANCH.match(line)
        depth = len(branch[1]) // _BRANCH_WIDTH if branch else len(parents)
        if branch is None or depth >= len(parents) or (parent := parents[depth]) is None:
            texts[-1].append(line)  # a description may have several lines
            continue
        steps.append(Step(""))
        texts.append([line[branch.end() :]])
        parent.children.append(steps[-1])
        parents[depth:] = [None if branch[2] == "+" else parent, steps[-1]]
    for step, text in zip(steps, texts, strict=True):
        step.label = "\n".join(text)
    return steps


def _cascade(text: str) -> list[Step]:
    steps = [Step("")]
    forks: list[Step] = []
    start, end = 0, None
    brackets, is_quoted = 0, False
    for found in _CASCADE_MARK.finditer(text):
        mark = found[0]
        if mark == "'":  # outside brackets it is a name's apostrophe, and starts no SQL literal
            is_quoted = bool(brackets) and not is_quoted
        elif is_quoted:
            continue
        elif brackets or mark in "([":
            brackets += (mark[-1] in "([") - (mark in ")]")
        elif mark == ")" and forks:
            forks.pop()
            end = end or found.start()
        elif mark.startswith(" ->") or (mark == " , " and forks):
            steps[-1].label = text[start : end or found.start()]
            parent = forks[-1] if mark == " , " else steps[-1]
            if mark.endswith("("):
                forks.append(parent)
            steps.append(Step(""))
            parent.children.append(steps[-1])
            start, end = found.end(), None
    steps[-1].label = text[start:end]
    return [] if brackets or forks else steps
