"""`contains=`: the bytes to look for, which depend on the gate, and what the user must know of that search."""

import logging

from spill.errors import UsageError
from spill.records.forms.search import Encodings, as_number, as_text, as_uuid, has_one_byte_varint
from spill.records.spec import GateSpec

log = logging.getLogger("spill")


class TextSearch:
    def __init__(self, text: str | None) -> None:
        if text == "":
            raise UsageError("the text to look for is empty")
        self.text = text
        self._tried: Encodings = {}
        # By whether the gate has bytes that no type reads.
        self._needles: dict[bool, list[bytes]] = {}

    def needles_for(self, spec: GateSpec | None) -> list[bytes]:
        """A number that the type can read is found in the printed value, and one that it cannot by its bytes."""
        if not self.text:
            return []
        has_unread_bytes = spec is None or (spec.has_unread_bytes and not spec.job_code)
        if has_unread_bytes not in self._needles:
            encodings = as_text(self.text) | as_uuid(self.text)
            if has_unread_bytes:
                encodings |= as_number(self.text)
            self._needles[has_unread_bytes] = list({needle for needles in encodings.values() for needle in needles})
            self._tried |= encodings
            if spec:
                self._tried["part of the printed value"] = []
        return self._needles[has_unread_bytes]

    def warn(self, *, found: bool) -> None:
        if not self.text:
            return
        searched_unread_bytes = True in self._needles
        if self._tried and not found:
            log.warning("no record holds %.80r. It was looked for as %s", self.text, "; as ".join(self._tried))
        elif searched_unread_bytes and as_number(self.text):
            log.warning("where no type says what they are, a number's bytes can match by chance: check each record")
        if searched_unread_bytes and has_one_byte_varint(self.text):
            log.warning(
                "%s was not looked for as a varint of one byte, which nearly every record would match. "
                "So a record of Avro, Kryo or protobuf that holds it may be missing",
                self.text,
            )
