"""spaCy's MultiHashEmbed, from docs to vectors in one upload and one kernel."""

from collections.abc import Sequence

from spacy.attrs import IDS
from spacy.tokens import Doc
from thinc.api import Model

from ...fusion.batch import Form, Layout, Lengths
from ...fusion.exchange import Value
from ...fusion.planner import kind_at
from ...fusion.step import Result, Step, Unfused
from ...fusion.steps.hash_tables import Table, embed, find_tables, tables_fit
from ...upstream.thinc_internals import thinc_forward
from ..tokens.columns import Attribute, Tokens, as_tokens, has_tokens
from ..tokens.padded_tokens import PaddedTokens

_LIST_TO_RAGGED, _WITH_ARRAY = map(thinc_forward, ("list2ragged", "with_array"))


class HashEmbeddings(Step):
    """Stands for a feature extractor, `list2ragged`, and the tables under `with_array`."""

    gives, records = Form.RAGGED, True

    def __init__(self, nodes: Sequence[Model], tables: Sequence[Table], attributes: list[Attribute]) -> None:
        super().__init__(nodes)
        self._tables, self._attributes = tables, attributes

    @classmethod
    def match(cls, nodes: Sequence[Model]) -> Step:
        attributes = [
            IDS.get(name.upper()) if isinstance(name, str) else name for name in nodes[0].attrs["columns"]
        ]
        is_followed = kind_at(nodes, 1) is _LIST_TO_RAGGED and kind_at(nodes, 2) is _WITH_ARRAY
        if (
            is_followed
            and None not in attributes
            and (tables := find_tables(nodes[2].layers[0], len(attributes)))
        ):
            return cls(nodes[:3], tables, attributes)
        return Unfused(
            nodes[0], "it is fused only with hash embeddings of one width behind it, as in MultiHashEmbed"
        )

    def takes(self, X: Value, is_train: bool) -> bool:
        return (type(X) is PaddedTokens or has_tokens(X)) and tables_fit(self.device, self._tables)

    def run(self, X: Tokens | Sequence[Doc] | PaddedTokens, is_train: bool) -> Result:
        if isinstance(X, PaddedTokens):
            return embed(self.device, self._tables, X.columns(self._attributes), X.layout(Form.RAGGED), False)
        tokens = as_tokens(X)
        layout = Layout(Form.RAGGED, Lengths(self.device, tokens.lengths))
        return embed(self.device, self._tables, [tokens.rows(self._attributes)], layout, is_train)
