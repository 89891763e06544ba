from forecaster.config.metrics import METRICS
from forecaster.reporting.html.glossary import METRIC_DESCRIPTIONS, Glossary


def test_every_metric_has_a_description():
    assert METRIC_DESCRIPTIONS.keys() == METRICS.keys()


def test_term_is_defined_only_where_it_first_appears():
    glossary = Glossary()
    assert [term for term, _ in glossary.pop_definitions(["By RMSSE, and Bias %", "sMAPE %"])] == [
        "RMSSE",
        "Bias %",
        "sMAPE %",
    ]
    assert [term for term, _ in glossary.pop_definitions(["RMSSE", "Bias"])] == ["Bias"]
