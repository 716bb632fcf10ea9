"""List the runs that the `results_…` specs hold and `runs.csv` lacks: python results/pending.py"""

import table

from blockrl.platform.spec.raw import bundled_specs, spec_from_file
from blockrl.platform.sweep.plan import plan_sweep

if __name__ == "__main__":
    done = set(table.read()[table.RUN].itertuples(index=False, name=None))
    for name in (name for name in bundled_specs() if name.startswith("results_")):
        for spec in plan_sweep(spec_from_file(name, {}), complete=True).specs:
            *setting, seed = table.name_of(spec).values()
            if (*setting, seed) not in done:
                print(f"blockrl train {table.command(*setting)} seed={seed}")
