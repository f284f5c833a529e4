from typing_extensions import disjoint_base

from spill.records.forms._form import Form
from spill.records.forms._text import Text

@disjoint_base
class JsonForm(Form):
    def __new__(cls, out: Text, named: bool = False) -> JsonForm: ...
