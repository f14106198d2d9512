import pytest


@pytest.fixture(scope="session")
def small():
    """A config with one cheap program, which most tests share."""
    scenario = {"data": "normal", "population": "Normal(0, 2)", "size": 10}
    return {"replicates": 128, "scenarios": {"plain": scenario}, "methods": {"raw": {}}}
