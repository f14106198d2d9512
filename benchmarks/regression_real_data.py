"""`regress` under its defaults on real data, which PTJAX_DATA_DIR must hold.

python -m benchmarks.regression_real_data [--quick]
"""

import sys

import pandas as pd

import ptjax
from benchmarks.measure import data_file, report

MODELS = {
    "engel": "foodexp ~ income",
    "stackloss": "stack_loss ~ air_flow + water_temp + acid_conc",
    "leukaemia_feigl_zelen": "log(weeks) ~ log(wbc) + ag",
}


def main():
    for name, formula in MODELS.items():
        if (path := data_file(name)) is None:
            report(name, "skipped: PTJAX_DATA_DIR is not set")
            continue
        seeds = range(1 if "--quick" in sys.argv else 5)
        fits = [ptjax.regress(formula, pd.read_csv(path), seed=seed) for seed in seeds]
        found = [fit.diagnostics for fit in fits]
        figure = f"largest R-hat {max(each.max_r_hat for each in found):.3f}, "
        figure += f"smallest ESS {min(each.min_ess for each in found):.0f}, "
        figure += f"draws a chain {[fit.masses.shape[1] for fit in fits]}"
        report(name, figure, "converged", all(each.converged for each in found))
        print(fits[0].summary().round(3))


if __name__ == "__main__":
    main()
