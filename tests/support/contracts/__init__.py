"""One suite for each recovery tool, which every backend must pass."""

import pytest

pytest.register_assert_rewrite("support.contracts.actions", "support.contracts.handoff", "support.contracts.undo")
