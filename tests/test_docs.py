import re
from pathlib import Path

import matplotlib.pyplot as plt
import pytest

from docs import build_api

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
SLOW = (
    *("bayes-linear.md", "decisions.md", "densities.md", "empirical-bayes.md"),
    *("many-tests.md", "numpyro.md"),
    *("regression.md", "selected-results.md", "several-outcomes.md"),
)
EXAMPLES = {
    page.name: blocks
    for page in PAGES
    if (blocks := re.findall(r"^```python\n(.*?)^```", page.read_text("utf-8"), re.M | re.S))
}


@pytest.mark.filterwarnings("error::ptjax.ConvergenceWarning")
@pytest.mark.parametrize(
    "page", [pytest.param(x, marks=[pytest.mark.slow] * (x in SLOW)) for x in EXAMPLES]
)
def test_a_pages_examples_run_in_order(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec(compile("\n".join(EXAMPLES[page]), page, "exec"), {})
    plt.close("all")


def test_the_api_reference_matches_the_docstrings():
    assert build_api.PAGE.read_text("utf-8") == build_api.render(), "run python docs/build_api.py"


def test_links_between_pages_lead_somewhere():
    for page in PAGES:
        for target in re.findall(r'(?:\]\(|src=")(?!http)([\w./-]+)', page.read_text("utf-8")):
            assert (page.parent / target).exists(), f"{page.name} links to {target}"
