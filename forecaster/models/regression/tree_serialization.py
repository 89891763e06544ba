"""Validates LightGBM's text format, so that stored trees are safe to load."""

import re
from functools import cached_property
from typing import Any

import numpy as np

from forecaster.errors import ForecasterError, truncate_text

try:
    import lightgbm
except OSError as error:
    raise ForecasterError(
        f"LightGBM cannot be loaded: {truncate_text(error, 200)} It needs OpenMP: "
        "`apt install libgomp1` on Debian or Ubuntu, `brew install libomp` on macOS."
    ) from None

TREE_FIELD_TYPES = {
    "split_feature": int,
    "threshold": float,
    "decision_type": int,
    "left_child": int,
    "right_child": int,
    "leaf_value": float,
}
CATEGORICAL_SPLIT_FLAG = 1


class ValidatedTrees:
    """A LightGBM model whose text is regenerated from validated numbers.

    LightGBM writes to memory at the indices in a model's text without checking them, and a run may be untrusted.
    """

    def __init__(self, text: str, feature_count: int) -> None:
        self.feature_count = feature_count
        blocks = re.split(r"(?m)^Tree=\d+$", text.partition("end of trees")[0])[1:]
        header = (
            "tree\nversion=v4\nnum_class=1\nnum_tree_per_iteration=1\nlabel_index=0\n"
            f"max_feature_idx={feature_count - 1}\n"
        )
        header += (
            f"feature_names={' '.join(f'x{feature}' for feature in range(feature_count))}\n"
            f"feature_infos={' '.join(['none'] * feature_count)}\n"
        )
        trees = [f"Tree={tree_index}\n{self._sanitize_tree(block)}\n" for tree_index, block in enumerate(blocks)]
        self.text = "\n".join([header, *trees, "end of trees\n"])

    def _sanitize_tree(self, block: str) -> str:
        raw_fields = dict(line.partition("=")[::2] for line in block.splitlines())
        tree: dict[str, list[Any]] = {
            name: list(map(field_type, raw_fields[name].split())) for name, field_type in TREE_FIELD_TYPES.items()
        }
        split_count = len(tree["leaf_value"]) - 1
        children = tree["left_child"] + tree["right_child"]
        is_valid = (
            all(len(values) == split_count for name, values in tree.items() if name != "leaf_value")
            and all(0 <= feature < self.feature_count for feature in tree["split_feature"])
            and all(
                0 <= decision_type < 12 and not decision_type & CATEGORICAL_SPLIT_FLAG
                for decision_type in tree["decision_type"]
            )
            # A node's children come after it, so every path ends in a leaf.
            and all(
                index % split_count < child < split_count or -split_count - 1 <= child < 0
                for index, child in enumerate(children)
            )
            and np.isfinite(tree["leaf_value"]).all()
        )
        if not is_valid:
            raise ValueError("a tree is malformed")
        fields = "".join(f"{name}={' '.join(map(repr, values))}\n" for name, values in tree.items())
        return f"num_leaves={split_count + 1}\nnum_cat=0\n{fields}shrinkage=1\n"

    @cached_property
    def _booster(self) -> Any:
        return lightgbm.Booster(model_str=self.text)

    def predict(self, inputs: np.ndarray) -> np.ndarray:
        return np.asarray(
            self._booster.predict(inputs, num_threads=1) if "Tree=" in self.text else np.zeros(len(inputs))
        )
