"""Watches the calls of a function, which still runs."""


def count_calls(monkeypatch, owner, name):
    """Gives a list that gains the arguments of each call."""
    calls, function = [], getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *arguments: calls.append(arguments) or function(*arguments))
    return calls
