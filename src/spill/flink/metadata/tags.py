"""The magic numbers, tags and fixed fields of `_metadata`. `docs/flink-format.md` shows how they fit together.

Magic numbers and tags have the names that Flink gives them, in `Checkpoints`, `MetadataV2V3SerializerBase` and
`ChannelStateHandleSerializerV2`. The tags of the stream handles that hold bytes are `model.StreamKind`.
"""

import struct

HEADER_MAGIC_NUMBER = bytes.fromhex("4960672d")
MASTER_STATE_MAGIC_NUMBER = bytes.fromhex("c96b1696")
# How Java starts a serialised object, such as the properties.
JAVA_STREAM_HEADER = bytes.fromhex("aced0005")
# How a stream of channel state starts: with its format version, 0.
STREAM_HEADER = bytes(4)
# What a subtask has before its channel handles, if it has no operator state and no keyed state, managed or raw.
NO_OTHER_STATE = bytes(4 + 4 + 1 + 1)

VERSIONS = range(3, 7)
# The first version that has each.
PROPERTIES_VERSION = 4
OPERATOR_NAMES_VERSION = 5
CHANNEL_TAGS_VERSION = 6

# In place of the count of subtasks.
FULLY_FINISHED = -1

NULL_HANDLE = 0
KEY_GROUPS_HANDLE = 3
PARTITIONABLE_OPERATOR_STATE_HANDLE = 4
INCREMENTAL_KEY_GROUPS_HANDLE = 5
SAVEPOINT_KEY_GROUPS_HANDLE = 7
CHANGELOG_HANDLE = 8
CHANGELOG_BYTE_INCREMENT_HANDLE = 9
CHANGELOG_FILE_INCREMENT_HANDLE = 10
INCREMENTAL_KEY_GROUPS_HANDLE_V2 = 11
KEY_GROUPS_HANDLE_V2 = 12
CHANGELOG_FILE_INCREMENT_HANDLE_V2 = 13
CHANGELOG_HANDLE_V2 = 14
EMPTY_SEGMENT_FILE_HANDLE = 16
SEGMENT_PARTITIONABLE_OPERATOR_STATE_HANDLE = 17

# Channel handles count their tags apart from all others.
INPUT_CHANNEL_STATE_HANDLE = 1
RESULT_SUBPARTITION_STATE_HANDLE = 2
MERGED_INPUT_CHANNEL_STATE_HANDLE = 3
MERGED_RESULT_SUBPARTITION_STATE_HANDLE = 4

OPERATOR = struct.Struct(">16sii")  # id, parallelism, max parallelism
FILE_SEGMENT = struct.Struct(">qqi")  # start, size, scope
KEY_GROUP_RANGE = struct.Struct(">ii")  # first key group, count
PLAIN_HANDLE = struct.Struct(">iii")  # subtask, gate or partition, peer
MERGED_HANDLE = struct.Struct(">iq")  # subtask, size of all its channels
MERGED_ROW = struct.Struct(">iiq")  # gate or partition, peer, size
