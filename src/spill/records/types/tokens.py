"""The words, names and marks of a type's text, read one after the other."""

import json
import re
from typing import Any

from spill.records.names import QUOTED_NAME

# SQL's string, in which two quotes stand for one.
LITERAL = re.compile(r"'(?:[^']++|'')*+'")
_TOKEN = re.compile(rf"\s*+({QUOTED_NAME.pattern}|{LITERAL.pattern}|[\w$.]+|\S|)")


class Tokens:
    """Raises `ValueError`, and stays at the place that it is about. Past the end, each token is empty."""

    def __init__(self, text: str) -> None:
        self._text = text
        self._ahead: list[re.Match[str]] = []
        self._end = 0

    def _token(self, ahead: int) -> re.Match[str]:
        while len(self._ahead) <= ahead:
            token = _TOKEN.match(self._text, self._end)
            assert token
            self._ahead.append(token)
            self._end = token.end()
        return self._ahead[ahead]

    @property
    def place(self) -> int:
        return self._token(0).start(1)

    def peek(self, ahead: int = 0) -> str:
        return self._token(ahead)[1]

    def skip(self, count: int = 1) -> None:
        self._token(count - 1)
        del self._ahead[:count]

    def accept(self, phrase: str) -> bool:
        words = phrase.split()
        for ahead, word in enumerate(words):
            if self._token(ahead)[1].lower() != word:
                return False
        self.skip(len(words))
        return True

    def expect(self, token: str) -> None:
        if not self.accept(token):
            raise self.expected(repr(token))

    def take(self, pattern: re.Pattern[str], what: str) -> str:
        token = self.peek()
        if not pattern.fullmatch(token):
            raise self.expected(what)
        self.skip()
        return token

    def take_json(self) -> Any:
        try:
            value, end = json.JSONDecoder().raw_decode(self._text, self.place)
        except json.JSONDecodeError as error:
            self._ahead, self._end = [], error.pos
            raise ValueError(f"the schema is no JSON: {error.msg}") from None
        except RecursionError:
            raise ValueError("the schema's JSON nests too deep") from None
        self._ahead, self._end = [], end
        return value

    def expected(self, what: str) -> ValueError:
        return ValueError(f"expected {what}, found {f'{self.peek()!r:.80}' if self.peek() else 'the end'}")
