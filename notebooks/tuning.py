"""Baselines and tuning: a workload against its cohort, the noisiest rules, and the effect of a threshold."""

import marimo

app = marimo.App(width="medium", app_title="Baselines and tuning")

with app.setup:
    import altair as alt
    import marimo as mo

    from sandlatch.report.cells import NotebookLake, choice, notice, section, table
    from sandlatch.report.charts import BLUE, GREY, RED, WIDTH, chart


@app.cell
def _():
    lake = NotebookLake()
    # One pass over the events, so that the menus and the slider below answer at once on a large lake.
    lake.rows("""
        CREATE TEMP TABLE measures AS
        WITH by_sensor AS (
            SELECT workload, any_value(cohort) AS cohort, sum(bytes_sent) AS egress_bytes,
                   count(*) FILTER (kind = 'exec' AND coalesce(status_id, 1) = 1) AS processes,
                   count(DISTINCT coalesce(tool_call_id, tool_span, uid)) FILTER (kind = 'tool_call') AS tool_calls,
                   sum(coalesce(prompt_tokens, 0) + coalesce(completion_tokens, 0)) AS tokens,
                   count(DISTINCT (dst_ip, dst_port)) FILTER (dst_ip IS NOT NULL) AS destinations,
                   count(DISTINCT dns_name) AS dns_names
            FROM events WHERE workload IS NOT NULL GROUP BY workload, sensor
        ), judged AS (
            SELECT workload, bool_or(severity_id >= 3) AS alerted,
                   max((record ->> '$.unmapped.features.score')::DOUBLE) AS anomaly_score
            FROM findings GROUP BY workload
        ), by_workload AS (
            SELECT workload, coalesce(any_value(cohort), 'default') AS cohort,
                   coalesce(bool_or(alerted), false) AS alerted,
                   coalesce(max(COLUMNS(* EXCLUDE (workload, cohort, alerted))), 0)::DOUBLE
            FROM by_sensor LEFT JOIN judged USING (workload) GROUP BY workload
        )
        UNPIVOT by_workload ON COLUMNS(* EXCLUDE (workload, cohort, alerted)) INTO NAME measure VALUE amount""")
    _cohorts = lake.rows("SELECT cohort FROM measures GROUP BY cohort ORDER BY count(*) DESC, cohort LIMIT 500")
    mo.stop(not _cohorts, notice("This lake has no workloads yet."))
    cohort = choice("Cohort", [(row["cohort"], row["cohort"]) for row in _cohorts])
    mo.vstack([mo.md("# Baselines and tuning"), cohort])
    return cohort, lake


@app.cell
def _(cohort, lake):
    _outliers = lake.rows(
        """
        SELECT workload FROM (
            SELECT workload, ln(1 + amount) - median(ln(1 + amount)) OVER (PARTITION BY measure) AS excess
            FROM measures WHERE cohort = $cohort
        ) GROUP BY workload ORDER BY sum(greatest(excess, 0)) DESC, workload LIMIT 200""",
        cohort=cohort.value,
    )
    picked = choice("Workload, the least usual first", [(row["workload"], row["workload"]) for row in _outliers])
    typed = mo.ui.text(placeholder="or any by name")
    mo.vstack([mo.md("## A workload against its cohort"), mo.hstack([picked, typed], justify="start")])
    return picked, typed


@app.cell
def _(cohort, lake, picked, typed):
    workload = typed.value.strip() or picked.value
    _spread = lake.rows(
        """
        SELECT measure, quantile_disc(amount, 0.05) AS p5, median(amount) AS median, quantile_disc(amount, 0.95) AS p95,
               max(amount) FILTER (workload = $workload) AS this
        FROM measures WHERE cohort = $cohort GROUP BY measure HAVING max(amount) > 0 ORDER BY measure""",
        cohort=cohort.value,
        workload=workload,
    )
    mo.stop(all(row["this"] is None for row in _spread), notice(f"Nothing is measured of {workload} in this cohort."))
    _base = chart(_spread, "This workload in red; the cohort's median, and its 5th to 95th percentile").encode(
        alt.Y("measure:N", title=None), tooltip=["measure:N", "this:Q", "median:Q", "p95:Q"]
    )
    _x = alt.X("p5:Q", title=None).scale(type="symlog").axis(values=[0, *(10**n for n in range(13))], format="~s")
    alt.layer(
        _base.mark_bar(color=GREY, opacity=0.35, height=12).encode(_x, x2="p95:Q"),
        _base.mark_tick(color=GREY, thickness=3).encode(x="median:Q"),
        _base.mark_circle(color=RED, size=130, opacity=1).encode(x="this:Q"),
    ).properties(width=WIDTH - 100, height=alt.Step(28))
    return (workload,)


@app.cell
def _(cohort, lake, workload):
    _rare = lake.rows(
        """
        WITH uses AS (
            SELECT DISTINCT workload, if(kind = 'exec', 'program', if(kind = 'dns', 'name', 'address')) AS kind,
                   if(kind = 'exec', process_path, if(kind = 'dns', dns_name, dst_ip)) AS used
            FROM events WHERE coalesce(cohort, 'default') = $cohort AND kind IN ('exec', 'dns', 'connect', 'flow')
        )
        SELECT kind, used, count(*) - 1 AS "other workloads" FROM uses WHERE used IS NOT NULL
        GROUP BY kind, used HAVING bool_or(workload = $workload) ORDER BY 3, kind DESC, used LIMIT 25""",
        cohort=cohort.value,
        workload=workload,
    )
    mo.vstack([mo.md("What it used, the rarest in its cohort first:"), table(_rare)])
    return


@app.cell
def _(cohort, lake):
    _rules = lake.rows(
        """
        WITH dismissed AS (SELECT unnest(findings) AS uid FROM incidents WHERE verdict_id IN (1, 3, 5))
        SELECT rule, max(severity_id) AS severity, count(*) AS findings, count(DISTINCT workload) AS workloads,
               count(*) FILTER (uid IN (FROM dismissed)) AS dismissed, mode(subject) AS "commonest subject"
        FROM findings WHERE coalesce(cohort, 'default') = $cohort
        GROUP BY rule ORDER BY findings DESC, rule LIMIT 25""",
        cohort=cohort.value,
    )
    _words = """## The noisiest rules
`dismissed` counts findings in incidents closed as false-positive, benign or disregard."""
    mo.vstack([mo.md(_words), table(_rules)])
    return


@app.cell
def _(lake):
    _names = lake.rows("SELECT measure FROM measures GROUP BY measure ORDER BY measure != 'processes', measure")
    measure = choice("Measure", [(row["measure"], row["measure"]) for row in _names])
    _words = """## The effect of a threshold
`egress_bytes`, `processes`, `tokens` and `tool_calls` can be set under a cohort's `budgets`.
The lake has an `anomaly_score` only for workloads that the models reported."""
    mo.vstack([mo.md(_words), measure])
    return (measure,)


@app.cell
def _(cohort, lake, measure):
    curve = lake.rows(
        """
        WITH amounts AS (FROM measures WHERE cohort = $cohort AND measure = $measure),
        thresholds AS (
            SELECT DISTINCT unnest(quantile_disc(amount, $quantiles)) AS threshold FROM amounts UNION SELECT 0
        )
        SELECT threshold, count(*) FILTER (amount > threshold) AS over,
               count(*) FILTER (amount > threshold AND NOT alerted) AS new, count(*) AS workloads
        FROM thresholds, amounts GROUP BY threshold ORDER BY threshold""",
        cohort=cohort.value,
        measure=measure.value,
        quantiles=[*(n / 50 for n in range(51)), 0.99, 0.995, 0.999, 0.9999],
    )
    _steps = [row["threshold"] for row in curve]
    mo.stop(len(_steps) < 2, notice("This is 0 for every workload of the cohort."))
    threshold = mo.ui.slider(steps=_steps, value=_steps[-2], label="Threshold", show_value=True, debounce=True)
    mo.hstack([threshold], justify="start")
    return curve, threshold


@app.cell
def _(cohort, curve, lake, measure, threshold):
    _at = next(row for row in curve if row["threshold"] == threshold.value)
    _figures = {"Workloads": _at["workloads"], "Over the threshold": _at["over"], "Of those, with no alert": _at["new"]}
    _x = alt.X("threshold:Q").scale(type="symlog", nice=False)
    _line = chart(curve).mark_line(color=BLUE, interpolate="step-after", point=True)
    _chart = alt.layer(
        _line.encode(_x, alt.Y("over:Q", title="workloads over it"), tooltip=["threshold:Q", "over:Q", "new:Q"]),
        chart([_at]).mark_rule(color=RED).encode(_x),
    ).properties(width=WIDTH - 40, height=170)
    _over = lake.rows(
        """
        SELECT workload, alerted AS "has an alert", amount FROM measures
        WHERE cohort = $cohort AND measure = $measure AND amount > $threshold ORDER BY amount DESC LIMIT 50""",
        cohort=cohort.value,
        measure=measure.value,
        threshold=threshold.value,
    )
    mo.vstack([section("figures", _figures), _chart, table(_over)])
    return


if __name__ == "__main__":
    app.run()
