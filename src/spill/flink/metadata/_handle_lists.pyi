from typing import final

from spill.flink.metadata._handles import ChannelStreams, HandleTable
from spill.flink.metadata.state_handles import StateHandleParser

@final
class HandleLists:
    def __new__(cls, parser: StateHandleParser, streams: ChannelStreams, is_input: bool) -> HandleLists: ...
    def read(self, subtask: int) -> None: ...
    def finish(self) -> dict[int, HandleTable]: ...
