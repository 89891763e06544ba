from forecaster.serving.request_parsing import parse_request_body


def test_accept_is_forwarded_only_when_true():
    assert parse_request_body(b'{"accept": true}')["accept"] is True
    assert "accept" not in parse_request_body(b'{"accept": false}')
