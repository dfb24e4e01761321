"""Other defaults than today's. Each function gives a context in which they hold."""

from unittest import mock

from gmooar.schema import defaults

_OTHER_WORD = {"relu": "silu", "silu": "relu", "float64": "float32", "float32": "float64", "even": "random"}
_OTHER_WORD |= {"random": "even", "gaussian": "exponential", "riesz": "gaussian"}


def with_rule(rule):
    return mock.patch.object(defaults, "RULES", [*defaults.RULES, rule])


def all_tables_large():
    """A table that counts as large needs no pilot runs."""

    def from_no_rows(when):
        return {condition: 0 if condition.endswith("_rows") else value for condition, value in when.items()}

    return mock.patch.object(defaults, "RULES", [r | {"when": from_no_rows(r.get("when", {}))} for r in defaults.RULES])


def _changed(value):
    if isinstance(value, dict):
        return {
            key: item if key == "when" or (key, item) == ("scouting", False) else _changed(item)
            for key, item in value.items()
        }
    if isinstance(value, list):
        return [_changed(item) for item in value]
    if isinstance(value, str):
        return _OTHER_WORD.get(value, value)
    if isinstance(value, bool):
        return not value
    return value + 1 if isinstance(value, int) else 0.7 * value


def every_default_changed():
    return mock.patch.object(defaults, "RULES", _changed(defaults.RULES))
