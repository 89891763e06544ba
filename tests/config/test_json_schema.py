import jsonschema
import yaml

from forecaster.config.json_schema import build_json_schema
from tests.helpers import REPOSITORY_ROOT


def test_schema_accepts_shipped_configs_and_rejects_unknown_keys():
    validator = jsonschema.Draft202012Validator(build_json_schema())
    for path in (REPOSITORY_ROOT / "configs").glob("*.yaml"):
        validator.validate(yaml.safe_load(path.read_text().replace("1e-", "1.0e-")))
    assert not validator.is_valid({"target": "y", "horizn": 1})
    assert not validator.is_valid({"target": "y", "model": {"type": "lstm", "unit": 1}})
