import pytest

from support.plugins import fresh_namespace, plugin_of


@pytest.fixture
def ns():
    return fresh_namespace()


@pytest.fixture
def register():
    """`register(*declarations)` adds a plugin to the process's registry until the test ends."""
    import opreg

    handles = []

    def add(*declarations, name=None):
        handles.append(opreg.register_plugin(plugin_of(*declarations), name=name))
        return handles[-1]

    yield add
    for handle in reversed(handles):
        handle.undo()
