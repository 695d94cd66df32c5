"""Survival, ordinal and count responses, and the effect of an index.

python benchmarks/families.py [STUDY ...] --data DIRECTORY
"""

from itertools import product

import numpy as np
import pandas as pd
from harness import (
    add_targets,
    compute_error,
    make_rng,
    run_studies,
    simulate_response,
    standardize,
    tabulate_means,
)
from p_splines import fit_cox_model
from skfda import FDataGrid, FDataIrregular
from statsmodels.duration.hazard_regression import PHReg

from fsfir import FSFIR, make_survival_response, subspace_distance

COVARIATE_EFFECT = 0.5
PBC_LANDMARK_DAYS = 730
ICU_LANDMARK_DAYS = 7


def simulate_index(options, seed, rng, count=300):
    """Return a model on real curves, and its standardized true index."""
    model = simulate_response(options.sample_curves(seed, count), rng)
    return model, standardize(model.indices[:, 0])


def simulate_survival(rng, log_hazards, censoring_log_hazards=0.0):
    """Return exponential times and event indicators; about a third are censored."""
    n = len(log_hazards)
    event_times = rng.exponential(size=n) * np.exp(-log_hazards)
    censoring_times = rng.exponential(2, n) * np.exp(-censoring_log_hazards)
    return np.minimum(event_times, censoring_times), event_times <= censoring_times


def simulate_counts(rng, log_means, dispersion):
    """Return negative binomial counts with the variance mean + dispersion * mean**2."""
    frailties = rng.gamma(1 / dispersion, dispersion, len(log_means)) if dispersion else 1
    return rng.poisson(np.exp(log_means) * frailties)


def covers(effect, true_value):
    return effect["lower"] <= true_value <= effect["upper"]


def measure_cox_error(options):
    """The subspace error of FSFIR() against a penalized-spline Cox model. The log hazard ratio is
    1 or 2 per standard deviation of the index, and censoring depends on a second index."""
    rows = []
    for slope, seed in product((1, 2), options.get_seeds(23)):
        rng = make_rng(seed, slope)
        model, index = simulate_index(options, seed, rng)
        censoring_index = standardize(simulate_response(model.data, rng).indices[:, 0])
        times, events = simulate_survival(rng, slope * index, censoring_index)
        fit = FSFIR().fit(model.data, make_survival_response(times, events))
        spline_estimate = fit_cox_model(model.data, times, events)
        rows.append(
            {
                "case": f"slope {slope}",
                "error": compute_error(fit, model),
                "P-splines": subspace_distance(spline_estimate, model.directions),
                "d right": fit.n_directions_ == 1,
            }
        )
    table = tabulate_means(rows, "case")
    table.insert(2, "ratio", table["error"] / table["P-splines"])
    return add_targets(table, {"ratio": "<= 0.9"})


def measure_informative_censoring(options):
    """False dependence where the curves affect only the censoring."""
    rows = []
    for seed in options.get_seeds(138):
        rng = make_rng(seed, "censoring")
        model, index = simulate_index(options, seed, rng)
        y = make_survival_response(*simulate_survival(rng, np.zeros(len(index)), 1.5 * index))
        rows.append({"dependence": FSFIR().fit(model.data, y).dependence_found_})
    return add_targets(tabulate_means(rows), {"dependence": "<= 0.07"})


def measure_hazard_ratios(options):
    """A covariate's log hazard ratio of 0.5, against statsmodels' PHReg given the true index."""
    rows = []
    for seed in options.get_seeds(46):
        rng = make_rng(seed, "hazard ratio")
        model, index = simulate_index(options, seed, rng)
        age = 0.5 * index + rng.normal(size=len(index))
        times, events = simulate_survival(rng, index + COVARIATE_EFFECT * age)
        y = make_survival_response(times, events)
        effect = FSFIR().fit(model.data, y, covariates={"age": age}).covariate_effects_.loc["age"]
        oracle = PHReg(times, np.column_stack([age, index]), events).fit()
        rows.append(
            {
                "estimate": effect["estimate"],
                "PHReg": oracle.params[0],
                "|difference| / std_error": abs(effect["estimate"] - oracle.params[0])
                / oracle.bse[0],
                "std_error / PHReg's": effect["std_error"] / oracle.bse[0],
                "coverage": covers(effect, COVARIATE_EFFECT),
            }
        )
    return add_targets(tabulate_means(rows), {"estimate": "0.5", "coverage": ">= 0.90"})


def load_pbc_landmark(directory):
    """Return log bilirubin to the landmark, its last value, times, events and covariates."""
    visits = pd.read_csv(directory / "pbcseq.csv").sort_values(["id", "day"])
    visits = visits[(visits["futime"] > PBC_LANDMARK_DAYS) & (visits["day"] <= PBC_LANDMARK_DAYS)]
    start_indices = np.flatnonzero(~visits["id"].duplicated())
    X = FDataIrregular(
        start_indices, visits["day"].to_numpy(float), np.log(visits["bili"].to_numpy())
    )
    patients = visits.groupby("id").last().reset_index()
    covariates = pd.DataFrame({"age": patients["age"], "male": 1.0 * (patients["sex"] == "m")})
    times = patients["futime"].to_numpy() - PBC_LANDMARK_DAYS
    return X, np.log(patients["bili"]), times, (patients["status"] == 2).to_numpy(), covariates


def load_icu_landmark(directory):
    """Return SOFA scores to the landmark, their last value, times, events and covariates."""
    arrays = np.load(directory / "icu_sofa.npz")
    is_at_risk = arrays["time"] > ICU_LANDMARK_DAYS
    values = arrays["X"][is_at_risk, :ICU_LANDMARK_DAYS].astype(float)
    X = FDataGrid(values, arrays["grid"][:ICU_LANDMARK_DAYS].astype(float))
    covariates = pd.DataFrame({name: 1.0 * arrays[name][is_at_risk] for name in ("age", "male")})
    last_values = pd.DataFrame(values).ffill(axis=1).iloc[:, -1]
    times = arrays["time"][is_at_risk] - ICU_LANDMARK_DAYS
    return X, last_values, times, arrays["event"][is_at_risk].astype(bool), covariates


def analyze_landmarks(options):
    """Death after a landmark: two years for pbcseq, a week for icu_sofa. Hazard ratios are beside
    those of PHReg with the curve's last value as a covariate."""
    columns = {}
    for name, load in {"pbcseq": load_pbc_landmark, "icu_sofa": load_icu_landmark}.items():
        X, last_values, times, events, covariates = load(options.get_data_directory())
        fit = FSFIR().fit(X, make_survival_response(times, events), covariates=covariates)
        reference = PHReg(times, covariates.assign(last=last_values), events).fit()
        effects = pd.concat([fit.index_effects_.iloc[:1], fit.covariate_effects_])
        ratios = np.exp(effects[["estimate", "lower", "upper"]].to_numpy())
        intervals = ["{:.3f} ({:.3f} to {:.3f})".format(*row) for row in ratios]
        columns[name] = {
            "patients": len(times),
            "events": events.sum(),
            "p": f"{fit.pvalue_:.2g}",
            "d": fit.n_directions_,
            "concordance": fit.concordance_,
            **dict(zip(("index, Q3 / Q1", *covariates), intervals, strict=True)),
            "age, PHReg": np.exp(reference.params[0]),
            "male, PHReg": np.exp(reference.params[1]),
            "regions": [
                f"{region.start:.0f} to {region.stop:.0f} ({region.sign:+d})"
                for region in fit.regions().itertuples()
            ],
        }
    return pd.DataFrame(columns)


def measure_ordinal_power(options):
    """How often dependence is found in five levels of 100 curves, by the type of the response.
    The last column is the change in a nominal response's p-value when its classes are renamed."""
    rows = []
    for slope, seed in product((0, 0.6), options.get_seeds(46)):
        rng = make_rng(seed, slope)
        model, index = simulate_index(options, seed, rng, 100)
        codes = pd.qcut(slope * index + rng.logistic(size=len(index)), 5, labels=False)
        responses = {
            "ordinal": pd.Categorical(codes, ordered=True),
            "integer codes": codes.astype(float),
            "nominal": np.array(list("abcde"))[codes],
            "renamed": np.array(list("daebc"))[codes],
        }
        pvalues = {name: FSFIR().fit(model.data, y).pvalue_ for name, y in responses.items()}
        change = abs(pvalues.pop("renamed") - pvalues["nominal"])
        rejections = {name: pvalue < 0.05 for name, pvalue in pvalues.items()}
        rows.append({"case": f"slope {slope}", **rejections, "change in p": change})
    targets = {"ordinal": "as integer codes", "change in p": "0"}
    return add_targets(tabulate_means(rows, "case", pooled=False), targets)


def measure_counts(options):
    """Counts with an offset: the coverage of a log rate ratio of 0.5, and how often dependence is
    found. The variance is mean + dispersion * mean**2."""
    rows = []
    for (slope, dispersion), seed in product(((0.7, 0), (0.7, 1), (0, 1)), options.get_seeds(46)):
        rng = make_rng(seed, (slope, dispersion))
        model, index = simulate_index(options, seed, rng)
        treated = rng.integers(2, size=len(index)).astype(float)
        offset = np.log(rng.uniform(1, 6, len(index)))
        # Some real curves are heavy-tailed, and the exponential of their index would overflow.
        log_means = slope * index.clip(-4, 4) + COVARIATE_EFFECT * treated + offset
        y = simulate_counts(rng, log_means, dispersion)
        fit = FSFIR(family="poisson").fit(
            model.data, y, covariates={"treated": treated}, offset=offset
        )
        effect = fit.covariate_effects_.iloc[0]
        rows.append(
            {
                "case": f"slope {slope}, dispersion {dispersion}",
                "estimate": effect["estimate"],
                "coverage": covers(effect, COVARIATE_EFFECT),
                "dependence": fit.dependence_found_,
                "error": compute_error(fit, model) if slope else np.nan,
            }
        )
    targets = {"estimate": "0.5", "coverage": ">= 0.90", "dependence": "<= 0.07 at slope 0"}
    return add_targets(tabulate_means(rows, "case", pooled=False), targets)


def measure_index_effects(options):
    """index_effects_ on real curves: the coverage of the true change from the first quartile to
    the third, and the size of its test where the response is independent of the curves."""
    generators = {
        "gaussian": lambda rng, eta: eta + rng.normal(size=len(eta)),
        "binomial": lambda rng, eta: rng.logistic(size=len(eta)) < eta,
        "poisson": lambda rng, eta: simulate_counts(rng, 1 + eta.clip(-4, 4), 0.5),
        "cox": lambda rng, eta: make_survival_response(*simulate_survival(rng, eta)),
    }
    links = (lambda u: 0.4 * u, lambda u: u, lambda u: 1.5 * np.tanh(u))
    rows = []
    for (family, draw_response), seed in product(generators.items(), options.get_seeds(46)):
        rng = make_rng(seed, family)
        model, index = simulate_index(options, seed, rng)
        link = links[seed % len(links)]
        first, third = link(np.quantile(index, [0.25, 0.75]))
        fit = FSFIR(family=family).fit(model.data, draw_response(rng, link(index)))
        sign = np.sign(np.corrcoef(fit.transform(model.data)[:, 0], index)[0, 1])
        effect = fit.index_effects_.iloc[0]
        null_fit = FSFIR(family=family).fit(model.data, draw_response(rng, np.zeros(len(index))))
        rows.append(
            {
                "family": family,
                "estimate": sign * effect["estimate"],
                "truth": third - first,
                "coverage": covers(effect, sign * (third - first)),
                "size": null_fit.index_effects_["pvalue"].iloc[0] < 0.05,
            }
        )
    return add_targets(tabulate_means(rows, "family"), {"coverage": ">= 0.90", "size": "<= 0.07"})


if __name__ == "__main__":
    run_studies(
        {
            "cox": measure_cox_error,
            "censoring": measure_informative_censoring,
            "hazards": measure_hazard_ratios,
            "landmarks": analyze_landmarks,
            "ordinal": measure_ordinal_power,
            "counts": measure_counts,
            "effects": measure_index_effects,
        }
    )
