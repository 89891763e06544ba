"""Tables of metrics, as text and for publication."""
